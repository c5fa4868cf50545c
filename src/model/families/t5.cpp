// T5, T5 v1.1, FLAN-T5 and T0.
#include <cmath>

#include "core/error.h"
#include "model/families/registry.h"

namespace partita {
namespace {

constexpr int64_t kWidest = int64_t{1} << 24;
constexpr int64_t kDeepest = 4096;

AttentionWeights attention_weights(const std::string& prefix) {
  return {prefix + "q.weight", prefix + "k.weight", prefix + "v.weight", prefix + "o.weight"};
}

MlpSpec mlp(const Settings& config, const std::string& prefix) {
  constexpr std::string_view kGated = "gated-";
  const auto kind = config.get<std::string>("feed_forward_proj").value_or("relu");
  std::string activation = kind.starts_with(kGated) ? kind.substr(kGated.size()) : kind;
  if (kind == "gated-gelu") activation = "gelu_new";

  MlpSpec spec{.width = config.integer("d_ff", 1, kWidest).value_or(2048),
               .activation = activation_named(config.get<std::string>("dense_act_fn").value_or(activation), config),
               .up = prefix + "wi.weight",
               .down = prefix + "wo.weight"};
  if (config.get<bool>("is_gated_act").value_or(kind.starts_with(kGated))) {
    spec.up = prefix + "wi_0.weight";
    spec.factor = prefix + "wi_1.weight";
  }
  return spec;
}

StackSpec stack(const Settings& config, const std::string& name, int64_t blocks) {
  const Heads heads{static_cast<int>(config.integer("num_heads", 1, kDeepest).value_or(8)),
                    static_cast<int>(config.integer("d_kv", 1, Heads::kLargestSize).value_or(64))};
  const auto buckets = config.integer("relative_attention_num_buckets", 4, 255).value_or(32);
  const auto reach =
      config.integer("relative_attention_max_distance", buckets / 2 + 1, PositionBias::kLargestDistance).value_or(128);

  StackSpec spec{.block_prefix = name + ".block.",
                 .blocks = static_cast<int>(blocks),
                 .positions = {name + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight",
                               static_cast<int>(buckets), static_cast<int>(reach), heads.count},
                 .causal = name == "decoder",
                 .final_norm = name + ".final_layer_norm.weight"};
  spec.stages.push_back(
      {"layer.0.layer_norm.weight", SelfAttentionSpec{heads, attention_weights("layer.0.SelfAttention.")}});
  if (spec.causal) {
    spec.stages.push_back(
        {"layer.1.layer_norm.weight", CrossAttentionSpec{heads, attention_weights("layer.1.EncDecAttention.")}});
  }
  const std::string last = fmt::format("layer.{}.", spec.stages.size());
  spec.stages.push_back({last + "layer_norm.weight", mlp(config, last + "DenseReluDense.")});
  return spec;
}

}  // namespace

ModelSpec describe_t5(const Settings& config, const HasTensor& has_tensor) {
  const int64_t layers = config.integer("num_layers", 1, kDeepest).value_or(6);
  ModelSpec spec{
      .hidden = config.integer("d_model", 1, kWidest).value_or(512),
      .vocabulary = config.integer("vocab_size", 1, kWidest).value_or(32128),
      .norm_epsilon = static_cast<float>(config.get<double>("layer_norm_epsilon").value_or(1e-6)),
      .embedding = "shared.weight",
      .encoder = stack(config, "encoder", layers),
      .decoder = stack(config, "decoder", config.integer("num_decoder_layers", 1, kDeepest).value_or(layers))};
  spec.default_end_token = 1;
  spec.pad_token = static_cast<int32_t>(config.integer("pad_token_id", 0, spec.vocabulary - 1).value_or(0));
  spec.decoder_start_token =
      static_cast<int32_t>(config.integer("decoder_start_token_id", 0, spec.vocabulary - 1).value_or(spec.pad_token));

  // A file keeps a tied tensor under any one of its names.
  for (const char* alias : {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "lm_head.weight"}) {
    if (!has_tensor(spec.embedding) && has_tensor(alias)) spec.embedding = alias;
  }
  // transformers 5 writes tie_word_embeddings as true for every T5, so only the file says whether the head is
  // its own. The flag's other meaning, a scaled head input, moved to scale_decoder_outputs.
  spec.head = has_tensor("lm_head.weight") ? "lm_head.weight" : spec.embedding;
  if (config.get<bool>("scale_decoder_outputs").value_or(config.get<bool>("tie_word_embeddings").value_or(true))) {
    spec.head_scale = 1 / std::sqrt(static_cast<float>(spec.hidden));
  }
  return spec;
}

}  // namespace partita
