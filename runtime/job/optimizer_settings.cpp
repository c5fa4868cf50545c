#include "runtime/job/optimizer_settings.h"

#include "runtime/job/deepspeed_keys.h"

namespace partita {
namespace {

const ConfigSection& optimizer_section(const ConfigSection& config) {
  return config.section("optimizer", "legacy_fusion params type");
}

// The two betas as keys of their own.
Settings split_betas(const Setting& betas) {
  if (!betas) return {};
  const Json pair = plain_value(betas.value());
  if (!pair.is_array() || pair.size() != 2) betas.refuse("it must be a list of two numbers, or \"auto\"");
  return {{{"betas[0]", pair[0]}, {"betas[1]", pair[1]}}, betas.origin()};
}

// Sets what only a config can say.
void read_named_optimizer(const ConfigSection& config, OptimizerSettings& settings) {
  const ConfigSection& parameters = optimizer_parameters(config);
  const auto type = optimizer_section(config).stated("type").choice({"AdamW", "Adam"});
  if (!type) config["optimizer"].refuse("it has no type; write AdamW or Adam");
  if (const Setting amsgrad = parameters.stated("amsgrad"); amsgrad.flag().value_or(false)) {
    amsgrad.refuse("AMSGrad is not supported; leave it out");
  }
  if (const Setting norm = parameters["max_grad_norm"])
    norm.refuse("DeepSpeed calls that gradient_clipping, at the top");

  settings.is_named_by_config = true;
  settings.decays_everything = true;
  settings.decoupled = type == "AdamW" || parameters.stated("adam_w_mode").flag().value_or(true);
  settings.corrects_bias = parameters.stated("bias_correction").flag().value_or(true);
}

// torch's AdamW, unlike DeepSpeed's, decays by default.
std::optional<double> default_decay(const ConfigSection& parameters, const OptimizerSettings& settings) {
  const bool is_torchs = parameters.stated("torch_adam").flag().value_or(false);
  return is_torchs && settings.decoupled && !parameters["weight_decay"] ? std::optional(0.01) : std::nullopt;
}

}  // namespace

const ConfigSection& optimizer_parameters(const ConfigSection& config) {
  return optimizer_section(config).section("params", kParameterKeys);
}

OptimizerSettings read_optimizer_settings(const OptimizerKeys& keys, const ConfigSection& config) {
  OptimizerSettings settings;
  keys.optim.value();  // refuses all but AdamW
  if (config.stated("optimizer")) read_named_optimizer(config, settings);

  const ConfigSection& parameters = optimizer_parameters(config);
  const Settings betas = split_betas(parameters.stated("betas"));
  settings.beta1 = agreed_value({betas, "betas[0]"}, keys.adam_beta1);
  settings.beta2 = agreed_value({betas, "betas[1]"}, keys.adam_beta2);
  settings.epsilon = agreed_value(parameters["eps"], keys.adam_epsilon);
  settings.weight_decay =
      agreed_value(parameters["weight_decay"], keys.weight_decay, default_decay(parameters, settings));
  settings.max_gradient_norm = agreed_value(config["gradient_clipping"], keys.max_grad_norm);
  return settings;
}

}  // namespace partita
