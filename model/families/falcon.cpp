// Falcon's three layouts: 7B (one head of keys), 40B (groups of heads) and RW (ALiBi).
#include "core/error.h"
#include "model/families/family.h"

namespace partita {

ModelSpec describe_falcon(const Source& source) {
  const std::string base = source.base("transformer.", "ln_f.weight");
  ModelSpec spec =
      source.start(source.size({"n_embed", "hidden_size"}, 4544), 65024, {base + "word_embeddings.weight"}, true);
  const auto linear = [&](const char* module) { return LinearSpec{module, source.flag("bias", false)}; };
  // A null is false, and only an absent key the default.
  const auto is_on = [&](const char* key) { return source.flag(key, !source.mentions(key)); };
  const bool is_new = source.flag("new_decoder_architecture", false);
  const int head_count = source.count({"num_attention_heads"}, 71);
  int key_count = is_on("multi_query") ? 1 : head_count;
  if (is_new) key_count = source.count({"num_kv_heads"}, head_count);
  SelfAttentionSpec attention{source.heads(spec.hidden, head_count, key_count),
                              FusedProjections{linear("self_attention.query_key_value"), key_count},
                              linear("self_attention.dense")};
  const bool has_alibi = source.flag("alibi", false);
  if (!has_alibi) attention.rotary = read_rotary(source, rope_section(source), attention.heads.size, {}, spec);
  const MlpSpec mlp{source.size({"ffn_hidden_size"}, 4 * spec.hidden), source.activation("activation", "gelu"),
                    linear("mlp.dense_h_to_4h"), linear("mlp.dense_4h_to_h")};

  std::vector<SublayerSpec> sublayers{{{source.layer_norm("input_layernorm")}, {attention, mlp}}};
  if (!is_on("parallel_attn")) {
    source.forbid("new_decoder_architecture");
    sublayers = {{{source.layer_norm("input_layernorm")}, {attention}},
                 {{source.layer_norm("post_attention_layernorm")}, {mlp}}};
  } else if (is_new && source.count({"num_ln_in_parallel_attn"}, 2) == 2) {
    sublayers.front().norms = {source.layer_norm("ln_attn"), source.layer_norm("ln_mlp")};
  }
  for (int block = 0; block < source.count({"num_hidden_layers"}, 32); ++block) {
    spec.decoder.blocks.push_back({fmt::format("{}h.{}", base, block), sublayers});
  }

  DropoutRates& dropout = spec.decoder.dropout;
  dropout = {.attention_output = source.dropout("attention_dropout", 0),
             .mlp_output = source.dropout("hidden_dropout", 0),
             .joins_branches = true};
  if (has_alibi) {
    dropout.attention = dropout.attention_output;  // transformers drops no weights with rotary positions
    // As on transformers' SDPA path; its eager path adds the bias twice.
    for (const char* key : {"attn_implementation", "_attn_implementation"}) {
      if (source.config.get<std::string>(key) == "eager")
        source.config.refuse(key, "with alibi, only sdpa is supported");
    }
    spec.decoder.positions = AlibiPositions{head_count, attention.heads.score_scale, /*rounds_to_bf16=*/true};
  }
  spec.decoder.final_norm = source.layer_norm(base + "ln_f");
  spec.default_tokens.end = 11;
  return spec;
}

}  // namespace partita
