// BART and DistilBART.
#include <cmath>

#include "core/error.h"
#include "model/families/family.h"

namespace partita {
namespace {

NormSpec norm(const std::string& module) { return {module, NormKind::layer, 1e-5F}; }

SeparateProjections inputs(const std::string& module) {
  return {{module + ".q_proj", true}, {module + ".k_proj", true}, {module + ".v_proj", true}};
}

StackSpec stack(const Source& source, const ModelSpec& model, const std::string& base, const std::string& name) {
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
      .embedding = source.flag("tie_word_embeddings", true) ? model.decoder.embedding
                                                            : source.tied({own_embedding, model.decoder.embedding}),
      .embedding_scale = source.flag("scale_embedding", false) ? static_cast<float>(std::sqrt(model.hidden)) : 1,
      .positions = LearnedPositions{prefix + ".embed_positions.weight", *model.position_limit, 2},
      .embedding_norm = norm(prefix + ".layernorm_embedding"),
      .causal = name == "decoder",
      .dropout = {.embedding = dropout,
                  .attention = source.dropout("attention_dropout", 0),
                  .attention_output = dropout,
                  .activation = source.dropout("activation_dropout", 0),
                  .mlp_output = dropout}};

  std::vector<SublayerSpec> sublayers;
  const auto add = [&](const std::string& norm_name, const BranchSpec& branch) {
    sublayers.push_back({{norm(norm_name)}, {branch}, NormPlace::after});
  };
  add("self_attn_layer_norm", SelfAttentionSpec{heads, inputs("self_attn"), {"self_attn.out_proj", true}});
  if (spec.causal) {
    add("encoder_attn_layer_norm", CrossAttentionSpec{heads, inputs("encoder_attn"), {"encoder_attn.out_proj", true}});
  }
  add("final_layer_norm", MlpSpec{source.size({name + "_ffn_dim"}, 4096),
                                  source.activation("activation_function", "gelu"),
                                  {"fc1", true},
                                  {"fc2", true}});
  for (int block = 0; block < count("num_hidden_layers", name + "_layers", 12); ++block) {
    spec.blocks.push_back({fmt::format("{}.layers.{}", prefix, block), sublayers});
  }
  return spec;
}

}  // namespace

ModelSpec describe_bart(const Source& source) {
  // Early configs used these for mBART's and Pegasus's layouts.
  for (const char* key : {"normalize_before", "add_final_layer_norm", "static_position_embeddings"}) source.forbid(key);
  const std::string base = source.base("model.", "encoder.embed_positions.weight");
  ModelSpec spec = source.start(
      source.size({"hidden_size", "d_model"}, 1024), 50265,
      {base + "shared.weight", base + "encoder.embed_tokens.weight", base + "decoder.embed_tokens.weight"}, true);
  spec.position_limit = source.size({"max_position_embeddings"}, 1024);
  spec.encoder = stack(source, spec, base, "encoder");
  spec.decoder = stack(source, spec, base, "decoder");
  if (source.has("final_logits_bias")) spec.head_bias = {"final_logits_bias", {1, spec.vocabulary}, /*trains=*/false};
  spec.default_tokens = {.end = 2, .forced_end = 2};
  spec.padding_id = spec.pad_token = source.token("pad_token_id", 1, spec);
  for (const char* key : {"encoder_layerdrop", "decoder_layerdrop"}) source.note_layerdrop(key, spec);
  spec.decoder_start_token = source.token("decoder_start_token_id", 2, spec);
  return spec;
}

}  // namespace partita
