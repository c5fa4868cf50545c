#include "runtime/job/deepspeed_config.h"

#include <algorithm>

#include "core/error.h"
#include "io/config_file.h"

namespace partita {
namespace {

// As of DeepSpeed 0.19, with the spellings that it has dropped.
constexpr std::string_view kTopKeys = R"(
  activation_checkpointing aio amp autotuning bf16 bfloat16 checkpoint comet comms_logger communication_data_type
  compile compression_training csv_monitor curriculum_learning data_efficiency data_types dataloader_drop_last
  disable_allgather dump_state eigenvalue elasticity expert_parallel flops_profiler fp16 fp32_allreduce
  gradient_accumulation_steps gradient_allreduce_op gradient_clipping gradient_predivide_factor graph_harvesting
  hybrid_engine log_level managed_gradient_accumulation memory_breakdown nebula optimizer pipeline
  prescale_gradients progressive_layer_drop scheduler seq_parallel_communication_data_type sparse_attention
  sparse_gradients steps_per_print tensor_parallel tensorboard timers torch_autocast train_batch_size
  train_micro_batch_size_per_gpu use_data_before_expert_parallelism vocabulary_size wall_clock_breakdown wandb
  weight_quantization zero_allow_untested_optimizer zero_force_ds_cpu_optimizer zero_optimization)";
constexpr std::string_view kZeroKeys = R"(
  allgather_bucket_size allgather_partitions allgather_sequential contiguous_gradients cpu_offload cpu_offload_param
  cpu_offload_params cpu_offload_use_pin_memory elastic_checkpoint enable_sanity_checks
  gather_16bit_weights_on_model_save ignore_unused_parameters leaf_module legacy_stage1 load_from_fp32_weights
  log_trace_cache_warnings max_live_parameters max_reuse_distance memory_efficient_linear
  mics_hierarchical_params_gather mics_shard_size model_persistence_threshold module_granularity_threshold
  offload_optimizer offload_param overlap_comm override_module_apply param_persistence_threshold
  pipeline_loading_checkpoint prefetch_bucket_size reduce_bucket_size reduce_scatter round_robin_gradients
  save_muon_momentum_buffer_in_memory stage stage3_allgather_sequential stage3_gather_16bit_weights_on_model_save
  stage3_gather_fp16_weights_on_model_save stage3_max_live_parameters stage3_max_reuse_distance
  stage3_model_persistence_threshold stage3_module_granularity_threshold stage3_param_persistence_threshold
  stage3_prefetch_bucket_size stage3_use_all_reduce_for_fetch_params sub_group_size use_all_reduce_for_fetch_params
  use_multi_rank_bucket_allreduce zenflow zero_hpz_partition_size zero_quantized_gradients
  zero_quantized_nontrainable_weights zero_quantized_weights zeropp_loco_param)";

void refuse_unknown_keys(const Settings& section, const std::vector<std::string_view>& known) {
  for (const auto& item : section.values().items()) {
    if (std::count(known.begin(), known.end(), item.key()) == 0) section.refuse_unknown(item.key(), known);
  }
}

Settings open_config(const Setting& deepspeed) {
  const std::string origin = deepspeed.origin() + ": deepspeed";
  if (deepspeed.value().is_object()) return {deepspeed.value(), origin};
  const std::string text = *deepspeed.text();
  return text.starts_with('{') ? Settings(parse_json(text, origin), origin) : read_config_file(text);
}

bool is_auto(const Setting& setting) { return setting && setting.value() == "auto"; }

// A fraction is rounded down: people paste 0.9 * hidden * hidden as it comes.
int64_t count_of(const Setting& setting, int64_t if_auto, int64_t if_absent) {
  if (!setting) return if_absent;
  if (is_auto(setting)) return if_auto;
  const Json value = plain_value(setting.value());
  if (!value.is_number() || value < 0) setting.refuse("it must be a number of at least 0, or \"auto\"");
  return value.get<double>() >= 0x1p63 ? Budget::kUnlimited : static_cast<int64_t>(value.get<double>());
}

Sharding default_sharding(int64_t hidden) { return {.persistence_threshold = 10 * hidden}; }

Sharding read_sharding(const LayeredSettings& zero, int64_t hidden) {
  const Setting stage = zero["stage"];
  if (!is_auto(stage) && stage.integer(0, 3).value_or(0) < 3) return {.persistence_threshold = Budget::kUnlimited};

  const auto setting = [&](const std::string& name) { return zero.any_of({"stage3_" + name, name}); };
  const auto auto_bucket = static_cast<int64_t>(0.9 * static_cast<double>(hidden) * static_cast<double>(hidden));
  // An absent value is DeepSpeed's default, except the reuse distance: max_live already bounds the memory.
  return {{.max_live = count_of(setting("max_live_parameters"), Budget::kUnlimited, 1'000'000'000),
           .max_reuse_distance = count_of(setting("max_reuse_distance"), Budget::kUnlimited, Budget::kUnlimited),
           .prefetch_bucket = count_of(setting("prefetch_bucket_size"), auto_bucket, 50'000'000)},
          count_of(setting("param_persistence_threshold"), default_sharding(hidden).persistence_threshold, 100'000)};
}

// Returns the setting that turns a precision on, if one does.
std::optional<Setting> enabled_by(const Setting& in_job, const Setting& in_config) {
  const bool config_decides = in_config && !is_auto(in_config);
  if (config_decides && in_job && in_job.flag() != in_config.flag()) {
    in_config.refuse(fmt::format("{} is {} in {}; make them agree, or write \"auto\"", in_job.key(), *in_job.flag(),
                                 in_job.origin()));
  }
  const Setting& decider = config_decides ? in_config : in_job;
  return decider.flag().value_or(false) ? std::optional(decider) : std::nullopt;
}

DType read_dtype(const LayeredSettings& job, const LayeredSettings& config) {
  const auto job_switch = [&](const std::string& name) {
    const Setting full_eval = job[name + "_full_eval"];
    const Setting plain = job[name];
    return full_eval.flag().value_or(false) ? full_eval : plain;
  };
  const auto section = [&](const Setting& found) { return config.layers().front().section(found.key()); };
  const Settings fp16 = section(config["fp16"]);
  const Settings bf16 = section(config.any_of({"bf16", "bfloat16"}));
  const std::optional<Setting> wants_fp16 = enabled_by(job_switch("fp16"), {fp16, "enabled"});
  const bool wants_bf16 = enabled_by(job_switch("bf16"), {bf16, "enabled"}).has_value();
  if (wants_fp16 && wants_bf16) wants_fp16->refuse("bf16 is on too; keep one");
  return wants_fp16 ? DType::f16 : wants_bf16 ? DType::bf16 : DType::f32;
}

}  // namespace

EngineSettings read_engine_settings(const LayeredSettings& job, int64_t hidden) {
  if (job["decode_strategy"].choice({"auto", "gather", "in_place"}) == "in_place") {
    job["decode_strategy"].refuse("decoding on shards in place is not supported; use auto or gather");
  }
  const Setting deepspeed = job["deepspeed"];
  if (!deepspeed) return {read_dtype(job, LayeredSettings({Settings()})), default_sharding(hidden)};

  const Settings file = open_config(deepspeed);
  const LayeredSettings config({file});
  const LayeredSettings zero({file.section(config["zero_optimization"].key())});
  std::vector<std::string_view> known = split_words(kZeroKeys);
  refuse_unknown_keys(zero.layers().front(), known);
  // DeepSpeed passes over a ZeRO key that is misplaced at the top, and real configs have them.
  for (const std::string_view key : split_words(kTopKeys)) known.push_back(key);
  refuse_unknown_keys(file, known);

  EngineSettings settings{read_dtype(job, config), read_sharding(zero, hidden)};
  settings.unused = config.unread();
  for (const std::string& key : zero.unread()) settings.unused.push_back("zero_optimization." + key);
  return settings;
}

}  // namespace partita
