// T5, T5 v1.1, FLAN-T5 and T0.
#include <cmath>

#include "core/error.h"
#include "model/families/family.h"

namespace partita {
namespace {

SeparateProjections inputs(const std::string& module) { return {{module + ".q"}, {module + ".k"}, {module + ".v"}}; }

MlpSpec mlp(const Source& source, const std::string& module) {
  constexpr std::string_view kGated = "gated-";
  const auto kind = source.config.get<std::string>("feed_forward_proj").value_or("relu");
  std::string activation = kind.starts_with(kGated) ? kind.substr(kGated.size()) : kind;
  if (kind == "gated-gelu") activation = "gelu_new";

  MlpSpec spec{
      source.size({"d_ff"}, 2048), source.activation("dense_act_fn", activation), {module + ".wi"}, {module + ".wo"}};
  if (source.flag("is_gated_act", kind.starts_with(kGated))) {
    spec.gate = {module + ".wi_0"};
    spec.up = {module + ".wi_1"};
  }
  return spec;
}

StackSpec stack(const Source& source, const std::string& name, int blocks, const std::string& embedding) {
  const int head_count = source.count({"num_attention_heads", "num_heads"}, 8);
  Heads heads = source.heads(0, head_count, head_count, source.size({"head_dim", "d_kv"}, 64));
  heads.score_scale = 1;
  const auto buckets = source.config.integer("relative_attention_num_buckets", 4, 255).value_or(32);
  const auto reach =
      source.config.integer("relative_attention_max_distance", buckets / 2 + 1, PositionBias::kLargestDistance);
  const auto norm = [&](const std::string& module) {
    return NormSpec{module, NormKind::rms, source.number("layer_norm_epsilon", 1e-6)};
  };

  const float dropout = source.dropout("dropout_rate", 0.1);
  StackSpec spec{
      .embedding = embedding,
      .positions = BucketedPositions{name + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight",
                                     static_cast<int>(buckets), static_cast<int>(reach.value_or(128)), heads.count},
      .final_norm = norm(name + ".final_layer_norm"),
      .causal = name == "decoder",
      .dropout = {dropout, dropout, dropout, dropout, dropout, dropout}};
  std::vector<SublayerSpec> sublayers{
      {{norm("layer.0.layer_norm")},
       {SelfAttentionSpec{heads, inputs("layer.0.SelfAttention"), {"layer.0.SelfAttention.o"}}}}};
  if (spec.causal) {
    sublayers.push_back(
        {{norm("layer.1.layer_norm")},
         {CrossAttentionSpec{heads, inputs("layer.1.EncDecAttention"), {"layer.1.EncDecAttention.o"}}}});
  }
  const std::string last = fmt::format("layer.{}", sublayers.size());
  sublayers.push_back({{norm(last + ".layer_norm")}, {mlp(source, last + ".DenseReluDense")}});
  for (int block = 0; block < blocks; ++block)
    spec.blocks.push_back({fmt::format("{}.block.{}", name, block), sublayers});
  return spec;
}

}  // namespace

ModelSpec describe_t5(const Source& source) {
  ModelSpec spec = source.start(source.size({"hidden_size", "d_model"}, 512), 32128,
                                {"shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}, true);
  const std::string embedding = spec.decoder.embedding;
  // transformers 5 ties every T5 whose file has no head. The flag's other meaning, a scaled head input, moved to
  // scale_decoder_outputs.
  if (!source.has(spec.head)) spec.head = embedding;
  if (source.flag("scale_decoder_outputs", source.flag("tie_word_embeddings", true))) {
    spec.head_scale = 1 / std::sqrt(static_cast<float>(spec.hidden));
  }
  const int layers = source.count({"num_layers"}, 6);
  spec.encoder = stack(source, "encoder", source.count({"num_hidden_layers"}, layers), embedding);
  spec.decoder = stack(source, "decoder", source.count({"num_decoder_layers"}, layers), embedding);
  spec.default_tokens.end = 1;
  spec.pad_token = source.token("pad_token_id", 0, spec);
  spec.decoder_start_token = source.token("decoder_start_token_id", spec.pad_token, spec);
  return spec;
}

}  // namespace partita
