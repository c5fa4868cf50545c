// OPT and Galactica.
#include "core/error.h"
#include "model/families/family.h"

namespace partita {

ModelSpec describe_opt(const Source& source) {
  const std::string base = source.base("model.", "decoder.embed_positions.weight") + "decoder.";
  ModelSpec spec = source.start(source.size({"hidden_size"}, 768), 50272, {base + "embed_tokens.weight"}, true);
  const auto norm = [&](const std::string& module) {
    return NormSpec{module, NormKind::layer, 1e-5F, source.flag("layer_norm_elementwise_affine", true)};
  };
  const auto linear = [&](const char* module) { return LinearSpec{module, source.flag("enable_bias", true)}; };
  const int head_count = source.count({"num_attention_heads"}, 12);
  const SelfAttentionSpec attention{
      source.heads(spec.hidden, head_count, head_count),
      SeparateProjections{linear("self_attn.q_proj"), linear("self_attn.k_proj"), linear("self_attn.v_proj")},
      linear("self_attn.out_proj")};
  const MlpSpec mlp{source.size({"ffn_dim"}, 3072), source.activation("activation_function", "relu"), linear("fc1"),
                    linear("fc2")};
  const NormPlace place = source.flag("do_layer_norm_before", true) ? NormPlace::before : NormPlace::after;
  for (int block = 0; block < source.count({"num_hidden_layers"}, 12); ++block) {
    spec.decoder.blocks.push_back(
        {fmt::format("{}layers.{}", base, block),
         {{{norm("self_attn_layer_norm")}, {attention}, place}, {{norm("final_layer_norm")}, {mlp}, place}}});
  }

  if (place == NormPlace::before && !source.flag("_remove_final_layer_norm", false)) {
    spec.decoder.final_norm = norm(base + "final_layer_norm");
  }
  spec.embedding_width = source.size({"word_embed_proj_dim"}, spec.hidden);
  if (spec.embedding_width != spec.hidden) {
    spec.decoder.project_in = {base + "project_in"};
    spec.project_out = {base + "project_out"};
  }
  spec.position_limit = source.size({"max_position_embeddings"}, 2048);
  spec.decoder.positions = LearnedPositions{base + "embed_positions.weight", *spec.position_limit, 2};
  const float dropout = source.dropout("dropout", 0.1);
  spec.decoder.dropout = {.attention = source.dropout("attention_dropout", 0),
                          .attention_output = dropout,
                          .mlp_output = dropout,
                          .layer = source.dropout("layerdrop", 0)};
  spec.padding_id = source.padding_id(1, spec);
  spec.default_tokens.end = 2;
  return spec;
}

}  // namespace partita
