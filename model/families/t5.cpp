// T5, T5 v1.1, FLAN-T5, T0 and ByT5, and the multilingual mT5 and UMT5.
#include <cmath>

#include "core/error.h"
#include "model/families/family.h"

namespace partita {
namespace {

SeparateProjections inputs(const std::string& module) { return {{module + ".q"}, {module + ".k"}, {module + ".v"}}; }

// Where the relatives differ.
struct T5Kind {
  int64_t vocabulary = 32128;
  int64_t mlp_width = 2048;
  int layers = 6;
  int heads = 8;
  const char* feed_forward = "relu";
  bool has_table_in_each_block = false;
};

constexpr T5Kind kMultilingual{250112, 1024, 8, 6, "gated-gelu"};

MlpSpec mlp(const Source& source, const T5Kind& defaults, const std::string& module) {
  constexpr std::string_view kGated = "gated-";
  const auto kind = source.config.get<std::string>("feed_forward_proj").value_or(defaults.feed_forward);
  std::string activation = kind.starts_with(kGated) ? kind.substr(kGated.size()) : kind;
  if (kind == "gated-gelu") activation = "gelu_new";

  MlpSpec spec{source.size({"d_ff"}, defaults.mlp_width),
               source.activation("dense_act_fn", activation),
               {module + ".wi"},
               {module + ".wo"}};
  if (source.flag("is_gated_act", kind.starts_with(kGated))) {
    spec.gate = {module + ".wi_0"};
    spec.up = {module + ".wi_1"};
  }
  return spec;
}

StackSpec stack(const Source& source, const T5Kind& kind, const std::string& name, int blocks,
                const std::string& embedding) {
  const int head_count = source.count({"num_attention_heads", "num_heads"}, kind.heads);
  Heads heads = source.heads(0, head_count, head_count, source.size({"head_dim", "d_kv"}, 64));
  heads.score_scale = 1;
  const auto buckets = source.config.integer("relative_attention_num_buckets", 4, 255).value_or(32);
  const auto reach =
      source.config.integer("relative_attention_max_distance", buckets / 2 + 1, PositionBias::kLargestDistance);
  const auto norm = [&](const std::string& module) {
    return NormSpec{module, NormKind::rms, source.number("layer_norm_epsilon", 1e-6)};
  };

  const float dropout = source.dropout("dropout_rate", 0.1);
  std::vector<std::string> tables(kind.has_table_in_each_block ? blocks : 1);
  for (size_t block = 0; block < tables.size(); ++block)
    tables[block] = fmt::format("{}.block.{}.layer.0.SelfAttention.relative_attention_bias.weight", name, block);
  StackSpec spec{.embedding = embedding,
                 .positions = BucketedPositions{tables, static_cast<int>(buckets),
                                                static_cast<int>(reach.value_or(128)), heads.count},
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
  sublayers.push_back({{norm(last + ".layer_norm")}, {mlp(source, kind, last + ".DenseReluDense")}});
  for (int block = 0; block < blocks; ++block)
    spec.blocks.push_back({fmt::format("{}.block.{}", name, block), sublayers});
  return spec;
}

ModelSpec describe(const Source& source, const T5Kind& kind, bool scales_head) {
  ModelSpec spec = source.start(source.size({"hidden_size", "d_model"}, 512), kind.vocabulary,
                                {"shared.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}, true);
  const std::string embedding = spec.decoder.embedding;
  // transformers 5 ties every T5 whose file has no head.
  if (!source.has(spec.head)) spec.head = embedding;
  if (scales_head) {
    spec.head_scale = 1 / std::sqrt(static_cast<float>(spec.hidden));
  }
  const int layers = source.count({"num_layers"}, kind.layers);
  spec.encoder = stack(source, kind, "encoder", source.count({"num_hidden_layers"}, layers), embedding);
  spec.decoder = stack(source, kind, "decoder", source.count({"num_decoder_layers"}, layers), embedding);
  spec.default_tokens.end = 1;
  spec.pad_token = source.token("pad_token_id", 0, spec);
  spec.decoder_start_token = source.token("decoder_start_token_id", spec.pad_token, spec);
  return spec;
}

}  // namespace

// The flag's other meaning, a scaled head input, moved to scale_decoder_outputs.
ModelSpec describe_t5(const Source& source) {
  return describe(source, {}, source.flag("scale_decoder_outputs", source.flag("tie_word_embeddings", true)));
}

ModelSpec describe_mt5(const Source& source) { return describe(source, kMultilingual, /*scales_head=*/false); }

// transformers 5 scales the head's input whatever the flag says, though the published models were trained without that.
ModelSpec describe_umt5(const Source& source) {
  T5Kind kind = kMultilingual;
  kind.has_table_in_each_block = true;
  return describe(source, kind, source.flag("tie_word_embeddings", true));
}

}  // namespace partita
