// Gemma 2 and 3, and the text model of a Gemma 3 that also sees images.
#include <cmath>

#include "model/families/llama_like.h"

namespace partita {
namespace {

LlamaDefaults gemma_defaults(int64_t vocabulary, const RotaryDefaults& rotary) {
  return {.vocabulary = vocabulary,
          .hidden = 2304,
          .mlp_width = 9216,
          .layers = 26,
          .heads = 8,
          .key_heads = 4,
          .head_size = 256,
          .rotary = rotary,
          .norm_offset = 1,
          .is_tied = true,
          .pad = 0,
          .end = 1,
          .activation_key = "hidden_activation",
          .activation = "gelu_pytorch_tanh"};
}

// 0 for none.
float soft_cap(const Source& source, const std::string& key, float fallback) {
  return source.config.has(key) ? source.positive(key, 0) : source.mentions(key) ? 0 : fallback;
}

// The last of every `pattern` blocks has full attention. `adapt` gets whether a block has a window.
ModelSpec finish_gemma(const Source& source, LlamaLike& model, int pattern, const std::function<void(bool)>& adapt) {
  source.forbid("use_bidirectional_attention");
  model.read_attention_bias(false);
  model.attention.heads.score_scale = 1 / std::sqrt(source.positive("query_pre_attn_scalar", 256));
  model.spec.decoder.embedding_scale = static_cast<float>(std::sqrt(model.spec.hidden));
  return model.finish([&](int block) -> std::vector<SublayerSpec> {
    const bool slides = model.slides(block, (block + 1) % pattern != 0);
    model.attention.heads.window = slides ? model.window(4096) : 0;
    adapt(slides);
    return {
        {{model.norm("input_layernorm")}, {model.attention}, NormPlace::before, model.norm("post_attention_layernorm")},
        {{model.norm("pre_feedforward_layernorm")},
         {model.mlp},
         NormPlace::before,
         model.norm("post_feedforward_layernorm")}};
  });
}

ModelSpec describe_text_model(const Source& source, const std::string& prefix, const std::string& head) {
  LlamaLike model(source, gemma_defaults(262208, {131072, 1e6}), prefix, head);
  if (source.config.has("attn_logit_softcapping"))
    source.config.refuse("attn_logit_softcapping", "only null is supported");
  model.add_query_and_key_norms(/*over_each_head=*/true);
  model.spec.logit_cap = soft_cap(source, "final_logit_softcapping", 0);
  return finish_gemma(source, model, source.count({"sliding_window_pattern"}, 6), [&](bool slides) {
    model.attention.rotary = model.rotary_of_kind(slides, source.positive("rope_local_base_freq", 1e4));
  });
}

}  // namespace

// As on transformers' eager path; its SDPA path leaves attention's cap out.
ModelSpec describe_gemma2(const Source& source) {
  LlamaLike model(source, gemma_defaults(256000, {8192}));
  model.read_rotary();
  model.attention.heads.cap = soft_cap(source, "attn_logit_softcapping", 50);
  model.spec.logit_cap = soft_cap(source, "final_logit_softcapping", 30);
  return finish_gemma(source, model, 2, [](bool /*slides*/) {});
}

ModelSpec describe_gemma3_text(const Source& source) { return describe_text_model(source, "model.", "lm_head.weight"); }

ModelSpec describe_gemma3(const Source& source) {
  Json values = source.config.section("text_config").values();
  values["tie_word_embeddings"] = source.flag("tie_word_embeddings", true);
  const Settings text(values, source.config.section("text_config").origin());
  if (text.has("final_logit_softcapping")) text.refuse("final_logit_softcapping", "only null is supported");
  // The names in transformers' model, or else those in its files.
  ModelSpec spec =
      source.has("model.language_model.norm.weight")
          ? describe_text_model({text, source.has}, "model.language_model.", "lm_head.weight")
          : describe_text_model({text, source.has}, "language_model.model.", "language_model.lm_head.weight");
  spec.carried = {"vision_tower.", "multi_modal_projector.", "model.vision_tower.", "model.multi_modal_projector."};
  return spec;
}

}  // namespace partita
