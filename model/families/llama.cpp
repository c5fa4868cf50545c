// Llama 1 to 3, Mistral, Qwen2 and Qwen3.
#include "core/error.h"
#include "model/families/family.h"

namespace partita {
namespace {

// Where the relatives' defaults differ.
struct Defaults {
  int64_t vocabulary, mlp_width, positions;
  int key_heads;  // 0: one for each head
};

Defaults defaults_of(const std::string& type) {
  if (type == "llama") return {32000, 11008, 2048, 0};
  return type == "mistral" ? Defaults{32000, 14336, 131072, 8} : Defaults{151936, 22016, 32768, 32};
}

int window_of(const Source& source, const std::string& type, int block) {
  const Settings& config = source.config;
  if (type == "llama" || (type != "mistral" && !source.flag("use_sliding_window", false))) return 0;
  // A null is no window, and an absent key the default.
  const auto window =
      static_cast<int>(source.size({"sliding_window"}, config.values().contains("sliding_window") ? 0 : 4096));
  const Json* kinds = config.find("layer_types");
  if (kinds == nullptr && type == "mistral") return window;
  if (kinds == nullptr) return block >= config.integer("max_window_layers", 0).value_or(28) ? window : 0;
  const Json kind = kinds->is_array() && block < std::ssize(*kinds) ? (*kinds)[block] : Json();
  if (kind != "full_attention" && kind != "sliding_attention") {
    config.refuse("layer_types", "each layer must be full_attention or sliding_attention");
  }
  return kind == "sliding_attention" ? window : 0;
}

}  // namespace

ModelSpec describe_llama(const Source& source) {
  const auto type = source.config.require<std::string>("model_type");
  const Defaults defaults = defaults_of(type);
  const std::string base = source.base("model.", "norm.weight");
  ModelSpec spec =
      source.start(source.size({"hidden_size"}, 4096), defaults.vocabulary, {base + "embed_tokens.weight"}, false);
  const auto norm = [&](const std::string& module) {
    return NormSpec{module, NormKind::rms, source.number("rms_norm_eps", 1e-6)};
  };

  const int head_count = source.count({"num_attention_heads"}, 32);
  const bool has_own_keys = defaults.key_heads == 0 || source.config.values().contains("num_key_value_heads");
  const int key_count = source.count({"num_key_value_heads"}, has_own_keys ? head_count : defaults.key_heads);
  const int64_t head_size = source.size({"head_dim"}, type == "qwen3" ? 128 : spec.hidden / head_count);
  const bool output_bias = (type == "llama" || type == "qwen3") && source.flag("attention_bias", false);
  const bool input_bias = output_bias || type == "qwen2";
  SelfAttentionSpec attention{
      source.heads(spec.hidden, head_count, key_count, head_size),
      SeparateProjections{
          {"self_attn.q_proj", input_bias}, {"self_attn.k_proj", input_bias}, {"self_attn.v_proj", input_bias}},
      {"self_attn.o_proj", output_bias}};
  if (type == "qwen3") {
    attention.query_norm = norm("self_attn.q_norm");
    attention.key_norm = norm("self_attn.k_norm");
  }
  const bool mlp_bias = type == "llama" && source.flag("mlp_bias", false);
  const MlpSpec mlp{source.size({"intermediate_size"}, defaults.mlp_width),
                    source.activation("hidden_act", "silu"),
                    {"mlp.up_proj", mlp_bias},
                    {"mlp.down_proj", mlp_bias},
                    LinearSpec{"mlp.gate_proj", mlp_bias}};

  for (int block = 0; block < source.count({"num_hidden_layers"}, 32); ++block) {
    attention.heads.window = window_of(source, type, block);
    spec.decoder.blocks.push_back(
        {fmt::format("{}layers.{}", base, block),
         {{{norm("input_layernorm")}, {attention}}, {{norm("post_attention_layernorm")}, {mlp}}}});
  }
  read_rotary(source, attention.heads.size, defaults.positions, spec);
  spec.decoder.final_norm = norm(base + "norm");
  spec.decoder.dropout.attention = source.dropout("attention_dropout", 0);
  spec.padding_id = source.padding_id(std::nullopt, spec);
  if (!type.starts_with("qwen")) spec.default_tokens.end = 2;
  return spec;
}

}  // namespace partita
