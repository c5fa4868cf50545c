#include "core/error.h"
#include "model/families/family.h"

namespace partita {

DropoutRates gpt_dropout(const Source& source, double fallback) {
  const float residual = source.dropout("resid_pdrop", fallback);
  return {.embedding = source.dropout("embd_pdrop", fallback),
          .attention = source.dropout("attn_pdrop", fallback),
          .attention_output = residual,
          .mlp_output = residual};
}

ModelSpec describe_gpt2(const Source& source) {
  source.forbid("add_cross_attention");
  const std::string base = source.base("transformer.", "wpe.weight");
  ModelSpec spec = source.start(source.size({"hidden_size", "n_embd"}, 768), 50257, {base + "wte.weight"}, true);
  const auto linear = [](const char* module) { return LinearSpec{module, /*has_bias=*/true, /*transposed=*/true}; };
  const int head_count = source.count({"num_attention_heads", "n_head"}, 12);
  const MlpSpec mlp{source.size({"n_inner"}, 4 * spec.hidden), source.activation("activation_function", "gelu_new"),
                    linear("mlp.c_fc"), linear("mlp.c_proj")};

  for (int block = 0; block < source.count({"num_hidden_layers", "n_layer"}, 12); ++block) {
    Heads heads = source.heads(spec.hidden, head_count, head_count);
    if (!source.flag("scale_attn_weights", true)) heads.score_scale = 1;
    if (source.flag("scale_attn_by_inverse_layer_idx", false)) heads.score_scale /= static_cast<float>(block + 1);
    const SelfAttentionSpec attention{heads, FusedProjections{linear("attn.c_attn")}, linear("attn.c_proj")};
    spec.decoder.blocks.push_back({fmt::format("{}h.{}", base, block),
                                   {{{source.layer_norm("ln_1")}, {attention}}, {{source.layer_norm("ln_2")}, {mlp}}}});
  }
  spec.position_limit = source.size({"max_position_embeddings", "n_positions"}, 1024);
  spec.decoder.positions = LearnedPositions{base + "wpe.weight", *spec.position_limit};
  spec.decoder.final_norm = source.layer_norm(base + "ln_f");
  spec.decoder.dropout = gpt_dropout(source, 0.1);
  spec.embeds_token_types = true;
  spec.default_tokens.end = 50256;
  return spec;
}

}  // namespace partita
