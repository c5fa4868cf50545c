// What a config.json may say, in any family, that makes it another model than the one that is run here.
#include <strings.h>

#include <algorithm>

#include "core/error.h"
#include "io/setting.h"
#include "model/families/family.h"

namespace partita {
namespace {

// A base model counts, since its head is the embedding or else is found missing. FSDP renames the class that it wraps.
bool is_language_model(std::string name, std::string_view families, bool is_conditional) {
  if (name.starts_with("FSDP")) name.erase(0, 4);
  const std::string_view heads =
      is_conditional ? "ForConditionalGeneration WithLMHeadModel Model" : "ForCausalLM LMHeadModel Model";
  for (const std::string_view family : split_words(families)) {
    for (const std::string_view head : split_words(heads)) {
      if (strcasecmp(name.c_str(), fmt::format("{}{}", family, head).c_str()) == 0) return true;
    }
  }
  return false;
}

bool has_window(const ModelSpec& spec) {
  return std::ranges::any_of(spec.decoder.blocks, [](const BlockSpec& block) {
    return std::get<SelfAttentionSpec>(block.sublayers.front().branches.front()).heads.window > 0;
  });
}

}  // namespace

void refuse_other_model(const Settings& config, std::string_view classes, bool is_conditional, bool has_encoder) {
  for (const std::string& name : Setting(config, "architectures").texts()) {
    if (is_language_model(name, classes, is_conditional)) continue;
    config.refuse(
        "architectures",
        "only a family's own language model is supported; name the folder of the model that it was made from");
  }
  // transformers reads a null as false, and with an encoder, true as a mask for that too.
  if (config.values().contains("is_causal") && (has_encoder || config.get<bool>("is_causal") != true)) {
    config.refuse("is_causal", "only a decoder's attention is causal, and it always is; remove the key to run it so");
  }
  if (config.get<bool>("is_encoder_decoder").value_or(has_encoder) != has_encoder) {
    config.refuse("is_encoder_decoder", fmt::format("only {} is supported for this model_type", has_encoder));
  }
  for (const auto& [key, remedy] : {std::pair{"per_layer_config", "all layers must be alike"},
                                    {"configuration_files", "put the file that is meant in config.json's place"}}) {
    if (config.has(key) && !config.find(key)->empty())
      config.refuse(key, fmt::format("it is not supported: {}", remedy));
  }
}

void refuse_other_cache(const Settings& config, const ModelSpec& spec) {
  constexpr std::string_view kCause = "transformers would apply it only while generating; remove it";
  if (config.integer("num_kv_shared_layers", 0) > 0) config.refuse("num_kv_shared_layers", kCause);
  const std::string type = config.get<std::string>("model_type").value_or("");
  if (type.starts_with("qwen") || has_window(spec)) return;
  const std::vector<std::string> kinds = Setting(config, "layer_types").texts();
  if (!kinds.empty() && std::ranges::count(kinds, "full_attention") == std::ssize(kinds)) return;
  const int64_t positions =
      spec.position_limit.value_or(config.integer("max_position_embeddings", 1).value_or(Settings::kLargest));
  for (const char* key : {"sliding_window", "attention_chunk_size"}) {
    if (config.integer(key, 0).value_or(positions) < positions) config.refuse(key, kCause);
  }
}

}  // namespace partita
