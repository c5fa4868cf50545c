#include "runtime/job/optimizer_settings.h"

namespace partita {
namespace {

constexpr std::string_view kParameterKeys = R"(
  adam_w_mode amsgrad betas bias_correction eps foreach fp32_optimizer_states fused lr max_grad_norm set_grad_none
  torch_adam weight_decay)";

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

double read_beta(const Setting& setting, double otherwise) {
  const double beta = setting.number().value_or(otherwise);
  if (beta < 0 || beta >= 1) setting.refuse("it must be at least 0, and under 1");
  return beta;
}

void require_adamw(const LayeredSettings& job) {
  job["optim"].choice({"adamw_torch", "adamw_torch_fused", "adamw_hf", "adamw_apex_fused", "adamw_torch_xla",
                       "adamw_torch_npu_fused", "paged_adamw_32bit"});
}

// Sets what only a config can say, and the defaults of the optimizer that it names.
void read_named_optimizer(const ConfigSection& config, OptimizerSettings& settings) {
  const ConfigSection& parameters = optimizer_parameters(config);
  const auto type = optimizer_section(config).stated("type").choice({"AdamW", "Adam"});
  if (!type) config["optimizer"].refuse("it has no type; write AdamW or Adam");
  if (const Setting amsgrad = parameters.stated("amsgrad"); amsgrad.flag().value_or(false)) {
    amsgrad.refuse("AMSGrad is not supported; leave it out");
  }
  if (const Setting norm = parameters["max_grad_norm"])
    norm.refuse("DeepSpeed calls that gradient_clipping, at the top");

  settings.decays_everything = true;
  settings.decoupled = type == "AdamW" || parameters.stated("adam_w_mode").flag().value_or(true);
  settings.corrects_bias = parameters.stated("bias_correction").flag().value_or(true);
  // torch's AdamW, unlike DeepSpeed's, decays by default.
  const bool is_torchs = parameters.stated("torch_adam").flag().value_or(false);
  if (is_torchs && settings.decoupled && !parameters["weight_decay"]) settings.weight_decay = 0.01;
}

}  // namespace

const ConfigSection& optimizer_parameters(const ConfigSection& config) {
  return optimizer_section(config).section("params", kParameterKeys);
}

OptimizerSettings read_optimizer_settings(const LayeredSettings& job, const ConfigSection& config) {
  OptimizerSettings settings;
  require_adamw(job);
  if (config.stated("optimizer")) {
    read_named_optimizer(config, settings);
    job.mark_unread("optim");
  }

  const ConfigSection& parameters = optimizer_parameters(config);
  const Settings betas = split_betas(parameters.stated("betas"));
  settings.beta1 = read_beta(agreed({betas, "betas[0]"}, job["adam_beta1"]), settings.beta1);
  settings.beta2 = read_beta(agreed({betas, "betas[1]"}, job["adam_beta2"]), settings.beta2);
  settings.epsilon = agreed(parameters["eps"], job["adam_epsilon"]).positive().value_or(settings.epsilon);
  settings.weight_decay =
      agreed(parameters["weight_decay"], job["weight_decay"]).number(0).value_or(settings.weight_decay);
  settings.max_gradient_norm =
      agreed(config["gradient_clipping"], job["max_grad_norm"]).number(0).value_or(settings.max_gradient_norm);
  return settings;
}

}  // namespace partita
