#include "core/error.h"
#include "model/families/family.h"

namespace partita {

ModelSpec describe_gptj(const Source& source) {
  const std::string base = source.base("transformer.", "ln_f.weight");
  ModelSpec spec = source.start(source.size({"hidden_size", "n_embd"}, 4096), 50400, {base + "wte.weight"}, false);
  const int head_count = source.count({"num_attention_heads", "n_head"}, 16);
  SelfAttentionSpec attention{source.heads(spec.hidden, head_count, head_count),
                              SeparateProjections{{"attn.q_proj"}, {"attn.k_proj"}, {"attn.v_proj"}},
                              {"attn.out_proj"}};
  const int turned = source.count({"rotary_dim"}, source.mentions("rotary_dim") ? 1 : 64);
  if (turned % 2 != 0 || turned > attention.heads.size) {
    source.config.refuse("rotary_dim",
                         fmt::format("it must be even, and at most the head size {}", attention.heads.size));
  }
  attention.rotary = RotaryPositions{rotary_frequencies(10000, turned), /*interleaved=*/true};
  const MlpSpec mlp{source.size({"n_inner"}, 4 * spec.hidden),
                    source.activation("activation_function", "gelu_new"),
                    {"mlp.fc_in", true},
                    {"mlp.fc_out", true}};
  for (int block = 0; block < source.count({"num_hidden_layers", "n_layer"}, 28); ++block) {
    spec.decoder.blocks.push_back(
        {fmt::format("{}h.{}", base, block), {{{source.layer_norm("ln_1")}, {attention, mlp}}}});
  }

  spec.position_limit = source.size({"max_position_embeddings", "n_positions"}, 2048);
  spec.decoder.final_norm = source.layer_norm(base + "ln_f");
  spec.head_bias = {"lm_head.bias", {spec.vocabulary}};
  spec.decoder.dropout = gpt_dropout(source, 0);
  spec.embeds_token_types = true;
  spec.default_tokens.end = 50256;
  return spec;
}

}  // namespace partita
