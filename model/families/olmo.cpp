// OLMo 2 and 3, and OLMoE.
#include "model/families/llama_like.h"

namespace partita {
namespace {

LlamaLike start_olmo(const Source& source, LlamaDefaults defaults) {
  defaults.vocabulary = 50304;
  defaults.epsilon = 1e-5;
  defaults.pad = 1;
  defaults.end = 50279;
  LlamaLike model(source, defaults);
  model.read_attention_bias(false);
  model.add_query_and_key_norms(/*over_each_head=*/false);
  return model;
}

// Each branch reads the residual as it is.
std::vector<SublayerSpec> with_norms_on_results(const LlamaLike& model) {
  const NormSpec none{.kind = NormKind::none, .has_weight = false};
  return {{{none}, {model.attention}, NormPlace::before, model.norm("post_attention_layernorm")},
          {{none}, {model.mlp}, NormPlace::before, model.norm("post_feedforward_layernorm")}};
}

}  // namespace

ModelSpec describe_olmo2(const Source& source) {
  LlamaLike model = start_olmo(source, {});
  model.read_rotary();
  return model.finish([&](int /*block*/) { return with_norms_on_results(model); });
}

ModelSpec describe_olmo3(const Source& source) {
  constexpr double kTheta = 5e5;
  LlamaLike model = start_olmo(source, {.rotary = {2048, kTheta}});
  return model.finish([&](int block) {
    const bool slides = model.slides(block, (block + 1) % 4 != 0);
    model.attention.heads.window = slides ? model.window(4096) : 0;
    model.attention.rotary = model.rotary_of_kind(slides, kTheta);
    return with_norms_on_results(model);
  });
}

ModelSpec describe_olmoe(const Source& source) {
  LlamaLike model =
      start_olmo(source, {.hidden = 2048, .mlp_width = 2048, .layers = 16, .heads = 16, .rotary = {4096}});
  if (source.config.has("clip_qkv")) source.config.refuse("clip_qkv", "only null is supported");
  model.read_rotary();
  const ExpertsSpec experts = model.experts("mlp", {"num_experts", "num_local_experts"}, 64, 8, model.mlp.width);
  model.spec.router_loss_weight = source.number("router_aux_loss_coef", 0.01);
  return model.finish([&](int /*block*/) { return model.usual_sublayers(experts); });
}

}  // namespace partita
