#include "runtime/job/keys/unapplied_keys.h"

#include "core/error.h"

namespace partita {
namespace {

struct IdleNames {
  Arity arity;
  unsigned traits;
  std::string_view names;
};

constexpr IdleNames kIdleNames[] = {
    {Arity::optional_boolean, kLauncherFlag, "force_multi no_local_rank quiet"},
    {Arity::one, kMayDiffer, "local_rank node_rank"},
    {Arity::optional_boolean, 0, R"(
  auto_find_batch_size dataloader_in_order dataloader_persistent_workers dataloader_pin_memory ddp_broadcast_buffers
  ddp_find_unused_parameters ddp_static_graph disable_compile dispatch_batches enable_jit_checkpoint
  eval_use_gather_object full_determinism hub_always_push hub_private_repo include_tokens_per_second
  jit_mode_eval log_on_each_node logging_nan_inf_filter low_cpu_mem_usage low_memory output_attentions
  output_hidden_states output_logits output_scores pad_to_max_length remove_unused_columns
  resize_position_embeddings return_dict_in_generate save_on_each_node save_pid save_safetensors skip_memory_metrics
  sortish_sampler tf32 torch_compile tpu_metrics_debug use_cache use_fast_tokenizer use_ipex
  use_legacy_prediction_loop use_liger_kernel use_mps_device)"},
    {Arity::optional_boolean, 0, "ignore_bias_buffers padding_free use_bnb_nested_quant"},
    // Sampling runs on the training shards, so there is no second engine to set up or to correct for.
    {Arity::optional_boolean, 0, R"(
  cast_lm_head_to_fp32 ds3_gather_for_generation log_multimodal use_transformers_continuous_batching
  use_transformers_paged use_vllm vllm_enable_sleep_mode vllm_importance_sampling_correction)"},
    {Arity::one, 0, R"(
  transformers_continuous_batching_config vllm_gpu_memory_utilization vllm_group_port vllm_importance_sampling_cap
  vllm_importance_sampling_clip_max vllm_importance_sampling_clip_min vllm_importance_sampling_mode
  vllm_max_model_length vllm_mode vllm_model_impl vllm_server_base_url vllm_server_host vllm_server_port
  vllm_server_timeout vllm_tensor_parallel_size)"},
    // These shape only what is refused.
    {Arity::one, 0, R"(
  discopop_tau entropy_coef_delta entropy_coef_max entropy_coef_min entropy_target f_alpha_divergence_coef
  max_tool_calling_iterations ref_model_mixup_alpha ref_model_sync_steps sapo_temperature_neg sapo_temperature_pos
  vespo_k_neg vespo_k_pos vespo_lambda_neg vespo_lambda_pos)"},
    {Arity::one, 0, "log_completions_hub_repo precompute_ref_batch_size"},
    {Arity::one, 0, "attn_implementation bnb_4bit_quant_storage bnb_4bit_quant_type pad_to_multiple_of pad_token"},
    {Arity::one, 0, R"(
  cache_config compile_config dataloader_multiprocessing_context dataloader_num_workers dataloader_prefetch_factor
  ddp_backend ddp_bucket_cap_mb debug eval_accumulation_steps fp16_backend fp16_opt_level fsdp fsdp_config
  fsdp_min_num_params fsdp_transformer_layer_cls_to_wrap gradient_checkpointing_kwargs half_precision_backend
  hub_model_id hub_revision hub_strategy hub_token include_num_input_tokens_seen lang length_column_name
  liger_kernel_config log_level log_level_replica max_cache_len model_type mp_parameters
  optim_args past_index per_gpu_eval_batch_size prefill_chunk_size preprocessing_num_workers project
  push_to_hub_model_id push_to_hub_organization push_to_hub_token ray_scope sharded_ddp
  torch_compile_backend torch_compile_mode torch_empty_cache_steps torchdynamo tpu_num_cores trackio_bucket_id
  trackio_space_id trackio_static_space_id xpu_backend)"},
};

KeyRules rules_of(FixedKeys::Scope scope) {
  if (scope == FixedKeys::Scope::generation) return {.when = &JobFacts::generates, .traits = kNoneUnsets};
  return scope == FixedKeys::Scope::every_job ? KeyRules() : KeyRules{.when = &JobFacts::trains};
}

}  // namespace

void require_neutral(const Setting& setting, const Json& neutral, std::string_view remedy) {
  if (!setting) return;
  const Json value = neutral.is_boolean() ? Json(setting.flag().value()) : plain_value(setting.value());
  if (value.is_null() || value == neutral) return;
  const std::string supported = neutral.is_null() ? "it is not" : fmt::format("only {} is", quote(neutral));
  setting.refuse(fmt::format("{} supported: {}", supported, remedy));
}

FixedKey::FixedKey(KeyGroup* group, std::string_view name, Json neutral, std::string_view remedy)
    : Key(group, name, remedy, neutral.is_boolean() ? Arity::optional_boolean : Arity::one),
      neutral_(std::move(neutral)) {}

FixedKeys::FixedKeys(Layers layers, Scope scope) : KeyGroup(layers, "Refused", rules_of(scope)) {
  const auto add = [&](std::string_view names, const Json& neutral, std::string_view remedy) {
    for (const std::string_view name : split_words(names)) all.emplace_back(this, name, neutral, remedy);
  };
  constexpr std::string_view kLeaveOut = "leave it out, or set it to None if it is the checkpoint's";
  switch (scope) {
    case Scope::every_job:
      add("config_name", nullptr, "put that config.json in the model's folder");
      add("config_overrides", nullptr, "edit the model's config.json");
      add("no_ssh", false, "start the job once, with a hostfile or under srun or mpirun");
      add("elastic_training", false, "resume from a checkpoint on another number of ranks");
      add("ignore_pad_token_for_loss", true, "rows are never padded, so leave it true");
      add("accelerate_config", nullptr, "shard with a DeepSpeed config under deepspeed, and set num_ranks");
      add("load_in_4bit load_in_8bit", false, "to save memory, use bf16 with more ranks or offload_param");
      add("push_to_hub", false, "upload output_dir with the hub's own client");
      break;
    case Scope::generation:
      add("num_beam_groups encoder_repetition_penalty guidance_scale", 1, kLeaveOut);
      add("diversity_penalty", 0, kLeaveOut);
      add("remove_invalid_values token_healing", false, kLeaveOut);
      add("constraints force_words_ids forced_decoder_ids sequence_bias", Json::array(), kLeaveOut);
      add("dola_layers exponential_decay_length_penalty top_h watermarking_config", nullptr, kLeaveOut);
      break;
    case Scope::training:
      add("adafactor", false, "train with AdamW");
      add("neftune_noise_alpha", nullptr, "leave it out");
      add("optim_target_modules", nullptr, "choose what trains with use_peft");
      add("use_dora", false, "train with plain LoRA, or with use_rslora");
      add("split_batches", false, "divide per_device_train_batch_size by the number of ranks");
      add("parallelism_config", nullptr, "every rank takes rows of its own");
      break;
    case Scope::dpo_and_grpo:
      add("sync_ref_model", false, "the reference stays as it began");
      add("f_divergence_type", "reverse_kl", "leave it out");
      add("ld_alpha off_policy_mask_threshold", nullptr, "leave it out");
      add("use_weighting use_adaptive_entropy", false, "leave it out");
      add("max_prompt_length", nullptr, "TRL no longer has it; max_source_length cuts a prompt");
      add("entropy_coef", 0, "leave it out");
      add("top_entropy_quantile", 1, "every token counts");
      add("reward_model_name_or_path", nullptr, "call the reward model from a function in reward_funcs");
      add("vllm_structured_outputs_regex", nullptr, "reward the format instead");
      break;
  }
}

void FixedKeys::check() const {
  for (const FixedKey& key : all) key.check(key.setting());
}

IdleKeys::IdleKeys(Layers layers) : KeyGroup(layers, "Without effect", {.when = never}) {
  for (const auto& [arity, traits, names] : kIdleNames) {
    for (const std::string_view name : split_words(names))
      all.emplace_back(this, name, "", arity, KeyRules{.traits = traits});
  }
}

}  // namespace partita
