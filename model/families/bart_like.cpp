#include "model/families/bart_like.h"

#include <cmath>

namespace partita {
namespace {

NormSpec norm(const std::string& module) { return {module, NormKind::layer, 1e-5F}; }

SeparateProjections inputs(const std::string& module) {
  return {{module + ".q_proj", true}, {module + ".k_proj", true}, {module + ".v_proj", true}};
}

decltype(StackSpec::positions) positions_of(const Source& source, const BartKind& kind, const ModelSpec& model,
                                            const std::string& prefix) {
  const std::string table = prefix + ".embed_positions.weight";
  const int64_t count = model.position_limit.value();
  if (kind.positions == BartKind::Positions::learned) return LearnedPositions{table, count, 2};
  SinusoidalPositions positions;
  if (kind.positions == BartKind::Positions::sinusoids) {
    if (source.has(table)) return LearnedPositions{table, count, 0, /*trains=*/false};
    for (int64_t col = 0; col < model.hidden; col += 2)
      positions.frequencies.push_back(std::pow(10000, -static_cast<double>(col) / static_cast<double>(model.hidden)));
    return positions;
  }
  // In fp32, as the models were trained.
  const int64_t half = model.hidden / 2;
  const auto step = static_cast<float>(-std::log(10000) / static_cast<double>(std::max<int64_t>(half - 1, 1)));
  for (int64_t i = 0; i < half; ++i) positions.frequencies.push_back(std::exp(static_cast<float>(i) * step));
  positions.offset = model.pad_token + 1;
  positions.uncounted_token = model.pad_token;
  return positions;
}

StackSpec stack(const Source& source, const BartKind& kind, const ModelSpec& model, const std::string& base,
                const std::string& name) {
  const std::string prefix = base + name;
  const std::string own_embedding = prefix + ".embed_tokens.weight";
  // The names that all families share mean the encoder's.
  const auto count = [&](std::string_view shared, const std::string& own, int fallback) {
    return name == "encoder" ? source.count({shared, own}, fallback) : source.count({own}, fallback);
  };
  const int head_count = count("num_attention_heads", name + "_attention_heads", 16);
  const Heads heads = source.heads(model.hidden, head_count, head_count);
  const float dropout = source.dropout("dropout", 0.1);
  StackSpec spec{
      .embedding = source.flag("tie_word_embeddings", true) && source.flag("share_encoder_decoder_embeddings", true)
                       ? model.decoder.embedding
                       : source.tied({own_embedding, model.decoder.embedding}),
      .embedding_scale =
          source.flag("scale_embedding", kind.scales_embedding) ? static_cast<float>(std::sqrt(model.hidden)) : 1,
      .positions = positions_of(source, kind, model, prefix),
      .causal = name == "decoder",
      .dropout = {.embedding = dropout,
                  .attention = source.dropout("attention_dropout", kind.attention_dropout),
                  .attention_output = dropout,
                  .activation = source.dropout("activation_dropout", 0),
                  .mlp_output = dropout,
                  .layer = source.dropout(name + "_layerdrop", kind.layerdrop)}};
  if (kind.has_embedding_norm) spec.embedding_norm = norm(prefix + ".layernorm_embedding");
  if (kind.norm_place == NormPlace::before) spec.final_norm = norm(prefix + ".layer_norm");

  std::vector<SublayerSpec> sublayers;
  const auto add = [&](const std::string& norm_name, const BranchSpec& branch) {
    sublayers.push_back({{norm(norm_name)}, {branch}, kind.norm_place});
  };
  add("self_attn_layer_norm", SelfAttentionSpec{heads, inputs("self_attn"), {"self_attn.out_proj", true}});
  if (spec.causal) {
    add("encoder_attn_layer_norm", CrossAttentionSpec{heads, inputs("encoder_attn"), {"encoder_attn.out_proj", true}});
  }
  add("final_layer_norm", MlpSpec{source.size({name + "_ffn_dim"}, 4096),
                                  source.activation("activation_function", kind.activation),
                                  {"fc1", true},
                                  {"fc2", true}});
  for (int block = 0; block < count("num_hidden_layers", name + "_layers", 12); ++block) {
    spec.blocks.push_back({fmt::format("{}.layers.{}", prefix, block), sublayers});
  }
  return spec;
}

}  // namespace

std::string base_of_bart(const Source& source) { return source.base("model.", "encoder.layers.0.fc1.weight"); }

ModelSpec describe_bart_like(const Source& source, const BartKind& kind) {
  const std::string base = base_of_bart(source);
  ModelSpec spec = source.start(
      source.size({"hidden_size", "d_model"}, 1024), kind.vocabulary,
      {base + "shared.weight", base + "encoder.embed_tokens.weight", base + "decoder.embed_tokens.weight"}, true);
  const bool is_tied = spec.head == spec.decoder.embedding;
  spec.position_limit = source.size({"max_position_embeddings"}, 1024);
  spec.padding_id = spec.pad_token = source.token("pad_token_id", kind.pad, spec);
  spec.decoder_start_token = source.token("decoder_start_token_id", kind.start, spec);
  spec.default_tokens = kind.tokens;
  spec.encoder = stack(source, kind, spec, base, "encoder");
  spec.decoder = stack(source, kind, spec, base, "decoder");
  if (is_tied) spec.head = spec.decoder.embedding;
  if (kind.has_logit_bias && source.has("final_logits_bias"))
    spec.head_bias = {"final_logits_bias", {1, spec.vocabulary}, /*trains=*/false};
  return spec;
}

}  // namespace partita
