#include "runtime/job/keys.h"

#include <algorithm>
#include <map>

#include "core/error.h"

namespace partita {
namespace {

constexpr Arity kSwitch = Arity::optional_boolean;

// transformers' and DeepSpeed's other names, as words apart.
constexpr std::string_view kOtherSwitches = R"(
  auto_find_batch_size average_tokens_across_devices batch_eval_metrics bf16_full_eval bind_cores_to_rank
  dataloader_in_order dataloader_persistent_workers dataloader_pin_memory ddp_broadcast_buffers
  ddp_find_unused_parameters ddp_static_graph disable_compile do_eval do_predict do_train enable_jit_checkpoint
  eval_do_concat_batches eval_on_start eval_use_gather_object fp16_full_eval full_determinism gradient_checkpointing
  greater_is_better group_by_length hub_always_push hub_private_repo ignore_data_skip include_inputs_for_metrics
  include_tokens_per_second load_best_model_at_end log_on_each_node logging_first_step logging_nan_inf_filter
  low_cpu_mem_usage low_memory no_cuda output_attentions output_hidden_states output_logits output_scores
  overwrite_cache overwrite_output_dir pad_to_max_length prediction_loss_only remove_unused_columns
  resize_position_embeddings restore_callback_states_from_checkpoint return_dict_in_generate save_on_each_node
  save_only_model save_safetensors skip_memory_metrics sortish_sampler streaming tf32 torch_compile
  trust_remote_code use_cache use_cpu use_fast_tokenizer use_liger_kernel)";
constexpr std::string_view kOtherValues = R"(
  accelerator_config adam_beta1 adam_beta2 adam_epsilon bos_token_id cache_config cache_implementation
  compile_config data_seed dataloader_multiprocessing_context dataloader_num_workers dataloader_prefetch_factor
  dataset_config_name ddp_backend ddp_bucket_cap_mb ddp_timeout debug dtype eval_accumulation_steps eval_delay
  eval_steps eval_strategy evaluation_strategy fp16_opt_level fsdp fsdp_config generation_max_length
  generation_num_beams gradient_accumulation_steps gradient_checkpointing_kwargs hub_model_id hub_revision
  hub_strategy hub_token include_num_input_tokens_seen lang learning_rate length_column_name liger_kernel_config
  local_rank log_level log_level_replica logging_dir logging_steps logging_strategy lr_scheduler_kwargs
  lr_scheduler_type master_addr master_port max_grad_norm max_steps max_train_samples metric_for_best_model
  model_type neftune_noise_alpha num_gpus num_train_epochs optim optim_args optim_target_modules pad_token_id
  parallelism_config per_device_train_batch_size preprocessing_num_workers project resume_from_checkpoint run_name
  save_steps save_strategy save_total_limit summary_column torch_compile_backend torch_compile_mode torch_dtype
  torch_empty_cache_steps trackio_bucket_id trackio_space_id trackio_static_space_id train_file
  train_sampling_strategy use_auth_token validation_split_percentage warmup_ratio warmup_steps weight_decay)";
constexpr std::string_view kOtherLists = "include_for_metrics label_names report_to";

std::span<const FixedSetting> fixed_job_settings() {
  static const std::vector<FixedSetting> settings{
      {"dataset_name", nullptr, "save the data set as JSON Lines and pass validation_file"},
      {"config_name", nullptr, "put that config.json in the model's folder"},
      {"config_overrides", nullptr, "edit the model's config.json"},
      {"hostfile", nullptr, "start ranks on several hosts with mpirun"},
      {"num_nodes", 1, "start ranks on several hosts with mpirun"},
      {"label_smoothing_factor", 0, "set it to 0 for the plain loss"},
      {"ignore_pad_token_for_loss", true, "rows are never padded, so leave it true"},
      {"dataloader_drop_last", false, "every row is evaluated; use max_eval_samples for fewer"},
      {"push_to_hub", false, "upload output_dir with the hub's own client"},
  };
  return settings;
}

std::map<std::string_view, Key> index_keys() {
  std::map<std::string_view, Key> keys;
  for (const KeyGroup& group : documented_keys()) {
    for (const Key& key : group.keys) keys.emplace(key.name, key);
  }
  for (const auto& settings : {fixed_job_settings(), fixed_generation_settings()}) {
    for (const FixedSetting& fixed : settings) {
      keys.emplace(fixed.name, Key{fixed.name, fixed.neutral.is_boolean() ? kSwitch : Arity::one});
    }
  }
  for (const auto& [words, arity] :
       {std::pair{kOtherSwitches, kSwitch}, {kOtherValues, Arity::one}, {kOtherLists, Arity::several}}) {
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
        {"token", kOne, "a hub access token"},
        {"tokenizer_name", kOne, "a folder or hub name, if not the model's"},
        {"bf16", kSwitch, "compute in bf16, not fp32"},
        {"fp16", kSwitch, "compute in fp16"},
        {"device", kOne, "auto (default), cpu or cuda"}}},
      {"Ranks",
       {{"num_ranks", kOne, "also num_gpus; default: one for each visible GPU, or 1"},
        {"include", kOne, "the GPUs to use, as localhost:0,2"},
        {"exclude", kOne, "the GPUs to leave alone, as localhost:1"},
        {"deepspeed", kOne, "a DeepSpeed config: a JSON or YAML file, or inline"},
        {"decode_strategy", kOne, "auto (default) or gather"}}},
      {"Data",
       {{"validation_file", kOne, "for evaluate: JSON Lines of text or of ids, or *.txt"},
        {"test_file", kOne, "for generate: the same, with or without targets"},
        {"prompt", kOne, "for generate: one text, in place of test_file"},
        {"text_column", kOne, "default: text, or the first of two columns"},
        {"target_column", kOne, "also summary_column; default: summary, or the second of two"},
        {"source_lang", kOne, "the source's key inside a translation column"},
        {"target_lang", kOne, "the target's key inside it"},
        {"source_prefix", kOne, "put before each source"},
        {"source_template", kOne, "builds a source from columns, as \"Q: {question}\""},
        {"max_source_length", kOne, "tokens; default 1024, and no cut of a decoder-only prompt"},
        {"max_target_length", kOne, "tokens; default 128"},
        {"val_max_target_length", kOne, "takes the place of max_target_length"},
        {"block_size", kOne, "joins a decoder-only model's rows, and cuts them into blocks"},
        {"keep_linebreaks", kSwitch, "of a *.txt file that is cut into blocks; default true"},
        {"max_eval_samples", kOne, "evaluate only the first rows"},
        {"max_predict_samples", kOne, "generate only for the first rows"}}},
      {"Evaluation",
       {{"per_device_eval_batch_size", kOne, "default 8, or fewer if the device's memory demands it"},
        {"predict_with_generate", kSwitch, "generate, and score the text"},
        {"metrics", Arity::several, "rouge (default), bleu, exact_match, last_word"},
        {"output_dir", kOne, "default trainer_output"},
        {"disable_tqdm", kSwitch, "show no progress"}}},
      {"Generation",
       {{"max_new_tokens", kOne, "the most tokens to generate"},
        {"max_length", kOne, "also generation_max_length; counts the start token too"},
        {"min_new_tokens", kOne, "tokens before an end token is allowed"},
        {"min_length", kOne, "the same, counting the start token too"},
        {"max_time", kOne, "seconds for each batch"},
        {"stop_strings", Arity::several, "texts that end a row"},
        {"eos_token_id", Arity::several, "the end tokens"},
        {"decoder_start_token_id", kOne, "the decoder's first input, with an encoder"},
        {"num_return_sequences", kOne, "for each row, from beams or sampling"},
        {"generation_config", kOne, "a file or folder that replaces the model's settings"}}},
      {"Search",
       {{"num_beams", kOne, "also generation_num_beams; default 1"},
        {"length_penalty", kOne, "a finished beam's score is divided by its length to this power"},
        {"early_stopping", kSwitch, "true, false (default) or never"},
        {"penalty_alpha", kOne, "with top_k, contrastive search"},
        {"do_sample", kSwitch, "sample, with or without beams"},
        {"seed", kOne, "of samples, and of a workload's weights; default 42"},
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
        {"references", Arity::several, "JSON Lines or text; default: those in predictions.jsonl"}}},
      {"verify",
       {{"tolerance", kOne, "relative L2; default 1e-4 in fp32, 2e-2 in fp16, 1e-1 in bf16"},
        {"reference_model", kOne, "the folder that transformers loads, if not the model's"}}},
      {"bench", {{"steps", kOne, "timed steps; default 5"}, {"warmup", kOne, "untimed steps before them; default 2"}}},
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
  for (const Settings& layer : job.layers()) {
    for (const auto& item : layer.values().items()) {
      if (find_key(item.key()) != nullptr) continue;
      std::vector<std::string_view> names;
      for (const auto& entry : all_keys()) names.push_back(entry.first);
      layer.refuse_unknown(item.key(), names);
    }
  }
  for (const FixedSetting& fixed : fixed_job_settings()) require_neutral(job[fixed.name], fixed);
}

}  // namespace partita
