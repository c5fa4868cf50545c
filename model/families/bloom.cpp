#include "core/error.h"
#include "model/families/family.h"

namespace partita {

ModelSpec describe_bloom(const Source& source) {
  const std::string base = source.base("transformer.", "ln_f.weight");
  ModelSpec spec =
      source.start(source.size({"n_embed", "hidden_size"}, 64), 250880, {base + "word_embeddings.weight"}, true);
  // With these, transformers leaves out two biases.
  if (source.count({"pretraining_tp"}, 1) > 1) source.forbid("slow_but_exact");
  const int head_count = source.count({"num_attention_heads", "n_head"}, 8);
  const SelfAttentionSpec attention{source.heads(spec.hidden, head_count, head_count),
                                    FusedProjections{{"self_attention.query_key_value", true}, head_count},
                                    {"self_attention.dense", true}};
  const MlpSpec mlp{4 * spec.hidden, Activation::gelu_tanh, {"mlp.dense_h_to_4h", true}, {"mlp.dense_4h_to_h", true}};
  const NormPlace place =
      source.flag("apply_residual_connection_post_layernorm", false) ? NormPlace::replacing : NormPlace::before;
  for (int block = 0; block < source.count({"num_hidden_layers", "n_layer"}, 2); ++block) {
    spec.decoder.blocks.push_back({fmt::format("{}h.{}", base, block),
                                   {{{source.layer_norm("input_layernorm")}, {attention}, place},
                                    {{source.layer_norm("post_attention_layernorm")}, {mlp}, place}}});
  }
  spec.decoder.positions = AlibiPositions{head_count};
  spec.decoder.embedding_norm = source.layer_norm(base + "word_embeddings_layernorm");
  spec.decoder.final_norm = source.layer_norm(base + "ln_f");
  const float dropout = source.dropout("hidden_dropout", 0);
  spec.decoder.dropout = {
      .attention = source.dropout("attention_dropout", 0), .attention_output = dropout, .mlp_output = dropout};
  spec.default_tokens.end = 2;
  return spec;
}

}  // namespace partita
