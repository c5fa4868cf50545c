#include "runtime/job/deepspeed_config.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "io/config_file.h"
#include "runtime/job/config_section.h"
#include "runtime/job/deepspeed_keys.h"

namespace partita {
namespace {

Settings open_config(const Setting& deepspeed) {
  const Settings file = read_named_or_inline_config(deepspeed);
  Json values = file.values();
  // The oldest configs only switch ZeRO on, which means stage 1.
  if (const Json* zero = file.find("zero_optimization"); zero != nullptr && plain_value(*zero).is_boolean()) {
    values["zero_optimization"] = {{"stage", plain_value(*zero).get<bool>() ? 1 : 0}};
  }
  return {std::move(values), file.origin()};
}

Sharding default_sharding(int64_t hidden) { return {.persistence_threshold = 10 * hidden}; }

Sharding read_sharding(const ConfigSection& zero, int64_t hidden) {
  const auto stage = static_cast<int>(is_auto(zero["stage"]) ? 3 : zero["stage"].integer(0, 3).value_or(0));
  if (stage < 3) return {.stage = stage};

  const auto setting = [&](const std::string& name) { return zero.any_of({"stage3_" + name, name}); };
  const auto auto_bucket = static_cast<int64_t>(0.9 * static_cast<double>(hidden) * static_cast<double>(hidden));
  // An absent value is DeepSpeed's default, except the reuse distance: max_live already bounds the memory.
  return {{.max_live = count_of(setting("max_live_parameters"), Budget::kUnlimited, 1'000'000'000),
           .max_reuse_distance = count_of(setting("max_reuse_distance"), Budget::kUnlimited, Budget::kUnlimited),
           .prefetch_bucket = count_of(setting("prefetch_bucket_size"), auto_bucket, 50'000'000)},
          count_of(setting("param_persistence_threshold"), default_sharding(hidden).persistence_threshold, 100'000),
          stage,
          zero.stated("zero_hpz_partition_size").integer(0)};
}

// Returns the setting that turns a precision on, if one does.
std::optional<Setting> enabled_by(const Setting& in_job, const Setting& in_config) {
  const bool config_decides = is_stated(in_config);
  if (config_decides && in_job && in_job.flag() != in_config.flag()) refuse_contradiction(in_config, in_job);
  const Setting& decider = config_decides ? in_config : in_job;
  return decider.flag().value_or(false) ? std::optional(decider) : std::nullopt;
}

DType dtype_of(const Setting& setting) {
  std::string name = setting.text().value_or("float32");
  if (name.starts_with("torch.")) name.erase(0, name.find('.') + 1);
  if (name == "bfloat16" || name == "bf16") return DType::bf16;
  if (name == "float16" || name == "fp16" || name == "half") return DType::f16;
  if (name == "float32" || name == "fp32" || name == "float") return DType::f32;
  setting.refuse("it must be one of: auto, float32, bfloat16, float16");
}

// `named` counts unless a switch turns a precision on, or its own off.
DType read_dtype(const ModelKeys& keys, const ConfigSection& config, bool heeds_full_eval, DType named) {
  const auto job_switch = [&](const SwitchKey& plain, const SwitchKey& full_eval) {
    return (heeds_full_eval && full_eval.value() ? full_eval : plain).setting();
  };
  const ConfigSection& fp16 = config.section("fp16", kPrecisionKeys);
  const ConfigSection& bf16 = config.section(config.any_of({"bf16", "bfloat16"}).key(), kPrecisionKeys);
  const std::optional<Setting> wants_fp16 = enabled_by(job_switch(keys.fp16, keys.fp16_full_eval), fp16["enabled"]);
  const bool wants_bf16 = enabled_by(job_switch(keys.bf16, keys.bf16_full_eval), bf16["enabled"]).has_value();
  if (wants_fp16 && wants_bf16) wants_fp16->refuse("bf16 is on too; keep one");
  if (wants_fp16 || wants_bf16) return wants_fp16 ? DType::f16 : DType::bf16;
  const bool is_bf16 = named == DType::bf16;
  return (is_bf16 ? keys.bf16 : keys.fp16) || is_stated((is_bf16 ? bf16 : fp16)["enabled"]) ? DType::f32 : named;
}

LossScaler::Settings read_loss_scale(const ConfigSection& fp16) {
  if (const double fixed = fp16.stated("loss_scale").number(0, 0x1p64).value_or(0); fixed > 0) return {fixed};
  LossScaler::Settings scale{std::exp2(fp16.stated("initial_scale_power").integer(0, 64).value_or(16)), true};
  scale.window = fp16.stated("loss_scale_window").integer(1).value_or(scale.window);
  scale.hysteresis = fp16.stated("hysteresis").integer(1).value_or(scale.hysteresis);
  scale.consecutive_hysteresis = fp16.stated("consecutive_hysteresis").flag().value_or(false);
  scale.minimum = fp16.stated("min_loss_scale").positive().value_or(scale.minimum);
  return scale;
}

// The setting at a path of keys with dots between them must be absent, "auto" or `neutral`. It stays unused.
void require_neutral_at(const Settings& section, std::string_view path, const Json& neutral, std::string_view remedy) {
  const size_t dot = path.find('.');
  const Setting setting(section, path.substr(0, dot));
  if (!is_stated(setting)) return;
  if (dot == std::string_view::npos) return require_neutral(setting, neutral, remedy);
  require_neutral_at(section.section(setting.key()), path.substr(dot + 1), neutral, remedy);
}

// Passing over these would compute with another precision, batch or gradient than the config asks for.
void refuse_other_results(const ConfigSection& config, bool trains) {
  const auto require = [&](std::string_view paths, const Json& neutral, std::string_view remedy) {
    for (const std::string_view path : split_words(paths)) require_neutral_at(config.values(), path, neutral, remedy);
  };
  require("amp.enabled torch_autocast.enabled", false, "use fp16 or bf16");
  if (!trains) return;
  require("elasticity.enabled", false, "set train_batch_size");
  require("progressive_layer_drop.enabled", false, "every layer is always trained");
  require("curriculum_learning.enabled data_efficiency.enabled", false, "prepare the rows beforehand");
  require("quantize_training.enabled compression_training.weight_quantization.shared_parameters.enabled", false,
          "weights are never quantized");
  require(R"(fp16.fp16_master_weights_and_grads bf16.bf16_master_weights_and_grads
             bfloat16.bf16_master_weights_and_grads)",
          false, "the optimizer's weights are fp32; offload them to save memory");
  require("zero_optimization.zenflow", nullptr, "every step updates every weight");
  require("managed_gradient_accumulation", true, "gradient_accumulation_steps decides when to update");
  if (const Settings parallel = config.values().section("tensor_parallel"); parallel.integer("autotp_size", 0) > 1) {
    parallel.refuse("autotp_size", "every rank takes rows of its own; leave it out");
  }
  require_neutral(config.stated("gradient_allreduce_op"), "mean", "the loss is a mean over all ranks' tokens");
}

TokenLoss read_token_loss(const LossKeys& keys) {
  const TokenLoss loss{keys.label_smoothing_factor.value(), keys.loss_type.value() == "dft"};
  if (loss.scales_by_probability && loss.smoothing > 0)
    keys.label_smoothing_factor.refuse("loss_type is dft; keep one");
  return loss;
}

// Refuses a job under which transformers would run the model folder's own code.
void refuse_remote_code(const SwitchKey& trusts, const Settings& model_config) {
  if (!trusts.value()) return;
  for (const char* key : {"AutoConfig", "AutoModelForCausalLM", "AutoModelForSeq2SeqLM"}) {
    if (!model_config.section("auto_map").has(key)) continue;
    trusts.refuse(
        fmt::format("the code that auto_map names in {} is never run; leave the key out to run transformers' own model "
                    "of that model_type",
                    model_config.origin()));
  }
}

// DeepSpeed passes over a ZeRO key that is misplaced at the top, and real configs have them.
std::vector<std::string> list_unused(const ConfigSection& config) {
  const std::vector<std::string_view> zero_keys = split_words(kZeroKeys);
  std::vector<std::string> paths = config.unused();
  for (std::string& path : paths) {
    if (std::count(zero_keys.begin(), zero_keys.end(), path) > 0) path += " (it belongs in zero_optimization)";
  }
  return paths;
}

}  // namespace

std::optional<DType> named_dtype(const ModelKeys& keys, const Settings& model_config) {
  const Setting named = keys.dtype.setting();
  if (!named) return std::nullopt;
  return dtype_of(is_auto(named) ? Setting(model_config, model_config.has("dtype") ? "dtype" : "torch_dtype") : named);
}

EngineSettings read_engine_settings(const Job& job, int64_t hidden, std::optional<int> training_ranks,
                                    const Settings& model_config) {
  const Setting deepspeed = job.sharding.deepspeed.setting();
  const ConfigSection config(open_config(deepspeed), fmt::format("{} {}", kZeroKeys, kTopKeys));
  const ConfigSection& zero = config.section("zero_optimization", kZeroKeys);

  refuse_remote_code(job.guarded.trust_remote_code, model_config);
  refuse_other_results(config, training_ranks.has_value());

  std::optional<DType> named = named_dtype(job.model, model_config);
  if (job.method.has_trls_defaults && !named) named = DType::f32;
  const DType usual = job.method.has_trls_defaults && named == DType::f32 ? DType::bf16 : named.value_or(DType::f32);
  EngineSettings settings{read_dtype(job.model, config, /*heeds_full_eval=*/deepspeed || !training_ranks, usual),
                          deepspeed ? read_sharding(zero, hidden) : default_sharding(hidden),
                          /*has_config=*/static_cast<bool>(deepspeed)};
  settings.keeps_stored_dtype = settings.dtype != DType::f32 && !deepspeed && named.value_or(DType::f32) == DType::f32;
  settings.loaded_dtype = named;
  if (is_supervised(job.method)) settings.loss = read_token_loss(job.loss);
  settings.offload = read_offload_settings(config, zero, settings.sharding.stage, training_ranks.has_value());
  if (const auto name = job.sharding.decode_strategy.value(); name != "auto") {
    settings.decoding = name == "gather" ? DecodeRequest::gather : DecodeRequest::in_place;
  }
  if (training_ranks) {
    TrainingSettings& training = settings.training.emplace(read_training_settings(job, config, *training_ranks));
    if (settings.dtype == DType::f16) training.loss_scale = read_loss_scale(config.section("fp16", kPrecisionKeys));
  } else {
    require_neutral(job.loss.dataloader_drop_last.setting(), false,
                    "every row is evaluated; use max_eval_samples for fewer");
  }
  settings.unused = list_unused(config);
  return settings;
}

}  // namespace partita
