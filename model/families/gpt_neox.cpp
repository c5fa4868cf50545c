// GPT-NeoX and Pythia.
#include "model/families/family.h"

namespace partita {

ModelSpec describe_gpt_neox(const Source& source) {
  const std::string base = source.base("gpt_neox.", "final_layer_norm.weight");
  ModelSpec spec =
      source.start(source.size({"hidden_size"}, 6144), 50432, {base + "embed_in.weight"}, false,
                   source.has("lm_head.weight") || source.flag("tie_word_embeddings", false) ? "lm_head.weight"
                                                                                             : "embed_out.weight");
  const auto norm = [&](const std::string& module) {
    return NormSpec{module, NormKind::layer, source.number("layer_norm_eps", 1e-5)};
  };
  const int head_count = source.count({"num_attention_heads"}, 64);
  const bool has_bias = source.flag("attention_bias", true);
  SelfAttentionSpec attention{source.heads(spec.hidden, head_count, head_count),
                              FusedProjections{{"attention.query_key_value", has_bias}, head_count},
                              {"attention.dense", has_bias}};
  // Here the share and the base have other names outside the section.
  const Settings stated = rope_section(source);
  Json rope{{"partial_rotary_factor", source.config.get<double>("rotary_pct").value_or(0.25)},
            {"rope_theta", source.positive("rotary_emb_base", 1e4)}};
  rope.update(stated.values());
  attention.rotary = read_rotary(source, {rope, stated.origin()}, attention.heads.size, {.share = 1}, spec);
  const MlpSpec mlp{source.size({"intermediate_size"}, 24576),
                    source.activation("hidden_act", "gelu"),
                    {"mlp.dense_h_to_4h", true},
                    {"mlp.dense_4h_to_h", true}};

  const NormSpec first = norm("input_layernorm");
  const NormSpec second = norm("post_attention_layernorm");
  std::vector<SublayerSpec> sublayers{{{first}, {attention}}, {{second}, {mlp}}};
  if (source.flag("use_parallel_residual", true)) sublayers = {{{first, second}, {attention, mlp}}};
  for (int block = 0; block < source.count({"num_hidden_layers"}, 44); ++block)
    spec.decoder.blocks.push_back({fmt::format("{}layers.{}", base, block), sublayers});
  spec.decoder.final_norm = norm(base + "final_layer_norm");
  const float dropout = source.dropout("hidden_dropout", 0);
  spec.decoder.dropout = {.embedding = dropout,
                          .attention = source.dropout("attention_dropout", 0),
                          .attention_output = dropout,
                          .mlp_output = dropout};
  spec.default_tokens.end = 2;
  return spec;
}

}  // namespace partita
