#include "model/families/registry.h"

#include <map>

#include "core/error.h"

namespace partita {
namespace {

template <typename Value>
const Value& look_up(const std::map<std::string, Value>& known, const std::string& name, std::string_view what,
                     const Settings& config) {
  if (const auto found = known.find(name); found != known.end()) return found->second;
  std::string names;
  for (const auto& entry : known) names += (names.empty() ? "" : ", ") + entry.first;
  throw InputError("{}: {} \"{}\" is not supported; the supported ones are: {}", config.origin(), what, name, names);
}

}  // namespace

ModelSpec describe_model(const Settings& config, const HasTensor& has_tensor) {
  static const std::map<std::string, decltype(&describe_t5)> families{{"t5", describe_t5}};
  const auto describe = look_up(families, config.require<std::string>("model_type"), "model_type", config);
  if (config.has("quantization_config")) {
    throw InputError("{}: quantization_config is not supported; use fp32, fp16 or bf16 weights", config.origin());
  }
  return describe(config, has_tensor);
}

Activation activation_named(const std::string& name, const Settings& config) {
  static const std::map<std::string, Activation> activations{
      {"relu", Activation::relu},          {"gelu", Activation::gelu},
      {"gelu_new", Activation::gelu_tanh}, {"gelu_pytorch_tanh", Activation::gelu_tanh},
      {"silu", Activation::silu},          {"swish", Activation::silu}};
  return look_up(activations, name, "the activation", config);
}

}  // namespace partita
