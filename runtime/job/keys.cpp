#include "runtime/job/keys.h"

#include <algorithm>
#include <map>

#include "core/error.h"

namespace partita {
namespace {

constexpr Arity kSwitch = Arity::optional_boolean;

// Second names, which the help of the first gives.
constexpr std::string_view kSwitchAliases = "no_cuda";
constexpr std::string_view kValueAliases = R"(
  evaluation_strategy generation_max_length generation_num_beams num_accelerators num_gpus per_gpu_train_batch_size
  summary_column torch_dtype use_auth_token)";

// transformers' and DeepSpeed's names that have no effect.
constexpr std::string_view kOtherSwitches = R"(
  auto_find_batch_size dataloader_in_order dataloader_persistent_workers dataloader_pin_memory ddp_broadcast_buffers
  ddp_find_unused_parameters ddp_static_graph disable_compile dispatch_batches enable_jit_checkpoint
  eval_use_gather_object force_multi full_determinism hub_always_push hub_private_repo include_tokens_per_second
  jit_mode_eval log_on_each_node logging_nan_inf_filter low_cpu_mem_usage low_memory no_local_rank output_attentions
  output_hidden_states output_logits output_scores overwrite_cache pad_to_max_length quiet remove_unused_columns
  resize_position_embeddings return_dict_in_generate save_on_each_node save_pid save_safetensors skip_memory_metrics
  sortish_sampler tf32 torch_compile tpu_metrics_debug use_cache use_fast_tokenizer use_ipex
  use_legacy_prediction_loop use_liger_kernel use_mps_device)";
constexpr std::string_view kOtherValues = R"(
  cache_config compile_config dataloader_multiprocessing_context dataloader_num_workers dataloader_prefetch_factor
  ddp_backend ddp_bucket_cap_mb debug eval_accumulation_steps fp16_backend fp16_opt_level fsdp fsdp_config
  fsdp_min_num_params fsdp_transformer_layer_cls_to_wrap gradient_checkpointing_kwargs half_precision_backend
  hub_model_id hub_revision hub_strategy hub_token include_num_input_tokens_seen lang length_column_name
  liger_kernel_config local_rank log_level log_level_replica max_cache_len model_type mp_parameters node_rank
  optim_args past_index per_gpu_eval_batch_size prefill_chunk_size preprocessing_num_workers project
  push_to_hub_model_id push_to_hub_organization push_to_hub_token ray_scope run_name sharded_ddp
  torch_compile_backend torch_compile_mode torch_empty_cache_steps torchdynamo tpu_num_cores trackio_bucket_id
  trackio_space_id trackio_static_space_id xpu_backend)";

std::span<const FixedSetting> fixed_job_settings() {
  static const std::vector<FixedSetting> settings{
      {"config_name", nullptr, "put that config.json in the model's folder"},
      {"config_overrides", nullptr, "edit the model's config.json"},
      {"no_ssh", false, "start the job once, with a hostfile or under srun or mpirun"},
      {"elastic_training", false, "resume from a checkpoint on another number of ranks"},
      {"ignore_pad_token_for_loss", true, "rows are never padded, so leave it true"},
      {"push_to_hub", false, "upload output_dir with the hub's own client"},
  };
  return settings;
}

std::map<std::string_view, Key> index_keys() {
  std::map<std::string_view, Key> keys;
  for (const KeyGroup& group : documented_keys()) {
    for (const Key& key : group.keys) keys.emplace(key.name, key);
  }
  for (const FixedSetting& fixed : fixed_settings()) {
    keys.emplace(fixed.name, Key{fixed.name, fixed.neutral.is_boolean() ? kSwitch : Arity::one});
  }
  for (const Key& key : guarded_keys()) keys.emplace(key.name, key);
  for (const auto& [words, arity] : {std::pair{kOtherSwitches, kSwitch},
                                     {kOtherValues, Arity::one},
                                     {kSwitchAliases, kSwitch},
                                     {kValueAliases, Arity::one}}) {
    for (const std::string_view name : split_words(words)) keys.emplace(name, Key{name, arity});
  }
  return keys;
}

const std::map<std::string_view, Key>& all_keys() {
  static const std::map<std::string_view, Key> keys = index_keys();
  return keys;
}

}  // namespace

const std::vector<KeyGroup>& documented_keys() {
  constexpr Arity kOne = Arity::one;
  static const std::vector<KeyGroup> groups{
      {"Model",
       {{"model_name_or_path", kOne, "a Hugging Face folder, or a hub name"},
        {"model_revision", kOne, "the hub branch, tag or commit"},
        {"cache_dir", kOne, "where hub downloads are kept"},
        {"token", kOne, "also use_auth_token; a hub access token"},
        {"tokenizer_name", kOne, "a folder or hub name, if not the model's"},
        {"bf16", kSwitch, "compute in bf16, not fp32"},
        {"fp16", kSwitch, "compute in fp16"},
        {"dtype", kOne, "also torch_dtype; bfloat16, float16, float32 or auto (config.json's); bf16 and fp16 win"},
        {"bf16_full_eval", kSwitch, "as bf16, but for training only under a DeepSpeed config"},
        {"fp16_full_eval", kSwitch, "the same for fp16"},
        {"device", kOne, "auto (default), cpu or cuda"},
        {"use_cpu", kSwitch, "also no_cuda; device cpu"}}},
      {"Stages",
       {{"do_train", kSwitch, "for run, plan and bench: train"},
        {"do_eval", kSwitch, "for run: evaluate; for train: at the end too, by default if there is a validation_file"},
        {"do_predict", kSwitch, "for run: generate for the test rows"}}},
      {"Ranks",
       {{"num_ranks", kOne, "on each host; also num_gpus or num_accelerators; default: one for each GPU or slot, or 1"},
        {"include", kOne, "the GPUs or slots to use, as localhost:0,2 or worker-0@worker-1:0,2"},
        {"exclude", kOne, "those to leave alone, in the same form"}}},
      {"Faults",
       {{"ddp_timeout", kOne, "seconds for which the job may make no progress, or a rank be silent; default 1800"},
        {"max_restarts", kOne, "times to start again after a fault, from the last checkpoint or row; default 0"}}},
      {"Sharding",
       {{"deepspeed", kOne, "a DeepSpeed config: a JSON or YAML file, or inline"},
        {"decode_strategy", kOne, "auto (default), gather or in_place"},
        {"cluster", kOne, "for plan: the machines, as a JSON or YAML file, or inline; default: H100s"}}},
      {"Hosts",
       {{"hostfile", kOne, "a line for each host, as worker-1 slots=8"},
        {"num_nodes", kOne, "use only the hostfile's first hosts"},
        {"ssh_port", kOne, "of the other hosts"},
        {"no_ssh_check", kSwitch, "do not first try to log in to each host"},
        {"launcher", kOne, "openmpi, which is the default"},
        {"launcher_args", kOne, "more options for mpirun, as one text"},
        {"master_addr", kOne, "for launch: MASTER_ADDR; default: the first host"},
        {"master_port", kOne, "for launch: MASTER_PORT; default 29500"},
        {"bind_cores_to_rank", kSwitch, "give each rank of a host its own cores"},
        {"bind_core_list", kOne, "the cores that they divide, as 0-7,16-23"},
        {"enable_each_rank_log", kOne, "the folder for rank-N.log; default: output_dir, with several ranks"}}},
      {"Data",
       {{"train_file", kOne, "for train: text or ids, as JSON Lines, a JSON array, CSV, TSV, *.txt or *.parquet"},
        {"validation_file", kOne, "for evaluate, and evaluation while training: the same"},
        {"test_file", kOne, "for generate: the same, with or without targets"},
        {"prompt", kOne, "for generate: one text, in place of test_file"},
        {"dataset_name", kOne, "a data set of the datasets package, for each split that has no file"},
        {"dataset_config_name", kOne, "its configuration"},
        {"validation_split_percentage", kOne, "of a decoder-only model's training rows, if it has no others; run: 5"},
        {"text_column", kOne, "default: a known name such as text or prompt, or the first of two columns"},
        {"target_column", kOne,
         "also summary_column; default: a known name, or the second of two; None for text alone"},
        {"source_lang", kOne, "the source's key inside a translation column"},
        {"target_lang", kOne, "the target's key inside it; also chooses BLEU's tokenizer"},
        {"source_prefix", kOne, "put before each source"},
        {"source_template", kOne, "builds a source from columns, as \"Q: {question}\""},
        {"max_source_length", kOne, "tokens; default 1024, and no cut of a decoder-only prompt"},
        {"max_target_length", kOne, "tokens; default 128, and no cut of a decoder-only completion"},
        {"val_max_target_length", kOne, "takes the place of max_target_length"},
        {"block_size", kOne, "joins a decoder-only model's rows, and cuts them into blocks; run: up to 1024"},
        {"keep_linebreaks", kSwitch, "of a *.txt file that is cut into blocks; default true"},
        {"max_train_samples", kOne, "train only on the first rows"},
        {"max_eval_samples", kOne, "evaluate only the first rows"},
        {"max_predict_samples", kOne, "generate only for the first rows"}}},
      {"Evaluation",
       {{"per_device_eval_batch_size", kOne, "default 8, or fewer if the device's memory demands it"},
        {"predict_with_generate", kSwitch, "generate, and score the text"},
        {"prediction_loss_only", kSwitch, "neither generate nor keep logits"},
        {"batch_eval_metrics", kSwitch, "give a script's compute_metrics a few rows' logits at a time"},
        {"metrics", Arity::several, "rouge (default), bleu, exact_match, last_word"}}},
      {"Output",
       {{"output_dir", kOne, "default trainer_output"},
        {"report_to", Arity::several, "tensorboard, or none (default)"},
        {"logging_dir", kOne, "of TensorBoard's events; default: a new folder in output_dir/runs"},
        {"disable_tqdm", kSwitch, "show no progress"}}},
      {"Training",
       {{"per_device_train_batch_size", kOne, "also per_gpu_train_batch_size; default 8"},
        {"gradient_accumulation_steps", kOne, "batches in a step; default 1"},
        {"num_train_epochs", kOne, "default 3"},
        {"max_steps", kOne, "takes the place of num_train_epochs"},
        {"train_sampling_strategy", kOne, "random (default), sequential or group_by_length"},
        {"group_by_length", kSwitch, "a step takes rows of like lengths"},
        {"streaming", kSwitch, "take the rows in their order, as transformers does a stream's"},
        {"average_tokens_across_devices", kSwitch, "default true; false averages the ranks' own mean losses"},
        {"data_seed", kOne, "of the order of rows; default: seed"},
        {"dataloader_drop_last", kSwitch, "leave out an epoch's last rows if they do not fill a batch on every rank"},
        {"label_smoothing_factor", kOne, "of evaluation's loss too; default 0"},
        {"gradient_checkpointing", kSwitch, "compute each block again in backward, to save memory"}}},
      {"Optimizer",
       {{"optim", kOne, "adamw_torch, or another name for AdamW"},
        {"learning_rate", kOne, "default 5e-5"},
        {"weight_decay", kOne, "default 0"},
        {"adam_beta1", kOne, "default 0.9"},
        {"adam_beta2", kOne, "default 0.999"},
        {"adam_epsilon", kOne, "default 1e-8"},
        {"max_grad_norm", kOne, "default 1, and 0 for no clipping"},
        {"lr_scheduler_type", kOne, "linear (default), cosine, constant, or another of transformers'"},
        {"lr_scheduler_kwargs", kOne, "its options, as {\"min_lr\": 1e-6}"},
        {"warmup_steps", kOne, "steps, or under 1 a share of them all; default 0"},
        {"warmup_ratio", kOne, "a share of all the steps"}}},
      {"While training",
       {{"logging_strategy", kOne, "steps (default), epoch or no"},
        {"logging_steps", kOne, "steps, or under 1 a share of them all; default 500"},
        {"logging_first_step", kSwitch, "log step 1 too"},
        {"eval_strategy", kOne, "also evaluation_strategy; no (default), steps or epoch"},
        {"eval_steps", kOne, "default: logging_steps"},
        {"eval_delay", kOne, "steps or epochs before the first evaluation"},
        {"eval_on_start", kSwitch, "evaluate before the first step"}}},
      {"Checkpoints",
       {{"save_strategy", kOne, "steps (default), epoch, best or no"},
        {"save_steps", kOne, "default 500"},
        {"save_total_limit", kOne, "the most checkpoints to keep"},
        {"save_only_model", kSwitch, "leave out the optimizer, which resuming needs"},
        {"resume_from_checkpoint", Arity::optional, "a checkpoint; bare, the latest in output_dir"},
        {"overwrite_output_dir", kSwitch, "replace the model, checkpoints and training record that output_dir holds"},
        {"metric_for_best_model", kOne, "an evaluation's metric, as rouge1; default loss"},
        {"greater_is_better", kSwitch, "default true, except for a loss or perplexity"},
        {"load_best_model_at_end", kSwitch, "end with the best checkpoint's weights"}}},
      {"Generation",
       {{"max_new_tokens", kOne, "the most tokens to generate"},
        {"max_length", kOne, "also generation_max_length; counts the start token too"},
        {"min_new_tokens", kOne, "tokens before an end token is allowed"},
        {"min_length", kOne, "the same, counting the start token too"},
        {"max_time", kOne, "seconds for each batch"},
        {"stop_strings", Arity::several, "texts that end a row"},
        {"eos_token_id", Arity::several, "the end tokens"},
        {"pad_token_id", kOne, "pads the ids that a script's compute_metrics and predict get"},
        {"decoder_start_token_id", kOne, "the decoder's first input, with an encoder"},
        {"bos_token_id", kOne, "the decoder's first input, if there is no decoder_start_token_id"},
        {"num_return_sequences", kOne, "for each row, from beams or sampling"},
        {"generation_config", kOne, "a file or folder that replaces the model's settings, also in a trained folder"}}},
      {"Search",
       {{"num_beams", kOne, "also generation_num_beams; default 1"},
        {"length_penalty", kOne, "a finished beam's score is divided by its length to this power"},
        {"early_stopping", kSwitch, "true, false (default) or never"},
        {"penalty_alpha", kOne, "with top_k, contrastive search"},
        {"do_sample", kSwitch, "sample, with or without beams"},
        {"seed", kOne, "of samples, dropout, row order and a workload's weights; default 42"},
        {"temperature", kOne, "divides the logits"},
        {"top_k", kOne, "keeps the likeliest tokens; default 50, and 0 for all"},
        {"top_p", kOne, "keeps the likeliest tokens up to this probability"},
        {"min_p", kOne, "keeps tokens at least this share as likely as the likeliest"},
        {"typical_p", kOne, "keeps the most typical tokens up to this probability"},
        {"epsilon_cutoff", kOne, "keeps tokens at least this likely"},
        {"eta_cutoff", kOne, "the same, lowered when the entropy is high"}}},
      {"Constraints",
       {{"repetition_penalty", kOne, "above 1, discourages tokens that have occurred"},
        {"no_repeat_ngram_size", kOne, "no run of this many tokens occurs twice"},
        {"encoder_no_repeat_ngram_size", kOne, "no such run is copied from the source"},
        {"bad_words_ids", kOne, "banned runs of tokens, as [[5], [8, 9]]"},
        {"suppress_tokens", Arity::several, "banned tokens"},
        {"begin_suppress_tokens", Arity::several, "tokens that may not come first"},
        {"forced_bos_token_id", kOne, "the first token"},
        {"forced_eos_token_id", Arity::several, "the token at the greatest length"},
        {"renormalize_logits", kSwitch, "scores are made log-probabilities again after all this"}}},
      {"score",
       {{"predictions", kOne, "predictions.jsonl, or a text to a line"},
        {"references", Arity::several, "JSON Lines, a table or text; default: those in predictions.jsonl"}}},
      {"verify",
       {{"tolerance", kOne, "relative L2; default 1e-4 in fp32, 2e-2 in fp16, 1e-1 in bf16"},
        {"reference_model", kOne, "the folder that transformers loads, if not the model's"}}},
      {"bench", {{"steps", kOne, "timed steps; default 5"}, {"warmup", kOne, "untimed steps before them; default 2"}}},
      {"compare",
       {{"metric_tolerance", kOne, "the share of its base by which a metric may worsen; default 0.001"},
        {"metric_tolerances", kOne, "the same for single metrics, as {\"rouge1\": 0.02}"},
        {"lower_is_better", Arity::several, "metrics that are errors, beside losses and perplexities"},
        {"max_changed_predictions", kOne, "rows, or under 1 a share of them all; default 0"},
        {"throughput_tolerance", kOne, "the share that may be lost, before timing noise; default 0.1"},
        {"memory_tolerance", kOne, "the share by which peak memory may grow; default 0.1"},
        {"max_new_invalidations", kOne, "of traces; default 0"},
        {"max_shown_rows", kOne, "of those that changed; default 20"},
        {"junit_xml", kOne, "a file to write; default: compare.xml in output_dir, if that is set"},
        {"markdown", kOne, "the same; default: compare.md"}}},
  };
  return groups;
}

std::span<const FixedSetting> fixed_generation_settings() {
  static const std::vector<FixedSetting> settings = [] {
    std::vector<FixedSetting> list;
    const auto add = [&](const Json& neutral, std::string_view names) {
      for (const std::string_view name : split_words(names)) {
        list.push_back({name, neutral, "leave it out, or set it to None if it is the checkpoint's"});
      }
    };
    add(1, "num_beam_groups encoder_repetition_penalty guidance_scale");
    add(0, "diversity_penalty");
    add(false, "remove_invalid_values token_healing");
    add(Json::array(), "constraints force_words_ids forced_decoder_ids sequence_bias");
    add(nullptr, "dola_layers exponential_decay_length_penalty forced_bos_token top_h watermarking_config");
    return list;
  }();
  return settings;
}

std::span<const FixedSetting> fixed_training_settings() {
  static const std::vector<FixedSetting> settings{
      {"adafactor", false, "train with AdamW"},
      {"neftune_noise_alpha", nullptr, "leave it out"},
      {"optim_target_modules", nullptr, "every parameter is trained"},
      {"split_batches", false, "divide per_device_train_batch_size by the number of ranks"},
      {"parallelism_config", nullptr, "every rank takes rows of its own"},
  };
  return settings;
}

std::span<const Key> guarded_keys() {
  static const std::vector<Key> keys{
      {"accelerator_config", Arity::one, "in training, with split_batches or gradient_accumulation_kwargs.num_steps"},
      {"cache_implementation", Arity::one, "in generation, if it is quantized"},
      {"eval_do_concat_batches", kSwitch, "if it is false, and there is a compute_metrics"},
      {"ignore_data_skip", kSwitch, "if it is true, and training resumes"},
      {"include_for_metrics", Arity::several, "unless it is empty, if there is a compute_metrics"},
      {"include_inputs_for_metrics", kSwitch, "if it is true, and there is a compute_metrics"},
      {"label_names", Arity::several, "unless it is labels"},
      {"restore_callback_states_from_checkpoint", kSwitch,
       "if it is true, and training resumes with a callback that has a state"},
      {"tp_size", Arity::one, "in training, above 1"},
      {"trust_remote_code", kSwitch, "if it is true, and config.json's auto_map names code for the model"},
  };
  return keys;
}

std::vector<FixedSetting> fixed_settings() {
  std::vector<FixedSetting> all;
  for (const auto& part : {fixed_job_settings(), fixed_generation_settings(), fixed_training_settings()}) {
    all.insert(all.end(), part.begin(), part.end());
  }
  return all;
}

std::vector<std::string_view> keys_without_effect() {
  std::vector<std::string_view> names;
  for (const std::string_view words : {kOtherSwitches, kOtherValues}) {
    std::ranges::copy(split_words(words), std::back_inserter(names));
  }
  std::ranges::sort(names);
  return names;
}

const Key* find_key(std::string_view name) {
  const auto found = all_keys().find(name);
  return found == all_keys().end() ? nullptr : &found->second;
}

void require_neutral(const Setting& setting, const FixedSetting& fixed) {
  if (!setting) return;
  const Json value = fixed.neutral.is_boolean() ? Json(*setting.flag()) : plain_value(setting.value());
  if (value.is_null() || value == fixed.neutral) return;
  const std::string supported = fixed.neutral.is_null() ? "it is not" : fmt::format("only {} is", quote(fixed.neutral));
  setting.refuse(fmt::format("{} supported: {}", supported, fixed.remedy));
}

void check_keys(const LayeredSettings& job) {
  std::vector<std::string_view> names;
  for (const auto& entry : all_keys()) names.push_back(entry.first);
  for (const Settings& layer : job.layers()) layer.require_known(names);
  for (const FixedSetting& fixed : fixed_job_settings()) require_neutral(job[fixed.name], fixed);
  const Setting labels = job.peek("label_names");
  if (labels && !plain_value(labels.value()).empty() && labels.texts() != std::vector<std::string>{"labels"}) {
    labels.refuse("only labels is supported: rename the column");
  }
}

void refuse_remote_code(const LayeredSettings& job, const Settings& model_config) {
  const Setting trusts = job.peek("trust_remote_code");
  if (trusts.flag() != true) return;
  for (const char* key : {"AutoConfig", "AutoModelForCausalLM", "AutoModelForSeq2SeqLM"}) {
    if (!model_config.section("auto_map").has(key)) continue;
    trusts.refuse(
        fmt::format("the code that auto_map names in {} is never run; leave the key out to run transformers' own model "
                    "of that model_type",
                    model_config.origin()));
  }
}

}  // namespace partita
