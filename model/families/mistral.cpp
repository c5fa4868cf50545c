// Mistral, Ministral and Mixtral.
#include "model/families/llama_like.h"

namespace partita {

ModelSpec describe_mistral(const Source& source) {
  LlamaLike model(source, {.mlp_width = 14336, .key_heads = 8, .rotary = {131072}, .end = 2});
  model.read_rotary();
  return model.finish([&](int block) {
    model.attention.heads.window = model.slides(block, true) ? model.window(4096) : 0;
    return model.usual_sublayers(model.mlp);
  });
}

ModelSpec describe_mixtral(const Source& source) {
  LlamaLike model(source, {.mlp_width = 14336, .key_heads = 8, .rotary = {131072, 1e6}, .epsilon = 1e-5, .end = 2});
  model.read_rotary();
  model.attention.heads.window = model.window(0);
  const std::string module = model.has_in_blocks("mlp.gate.weight") ? "mlp" : "block_sparse_moe";
  ExpertsSpec experts = model.experts(module, {"num_local_experts", "num_experts"}, 8, 2, model.mlp.width);
  experts.normalizes = true;
  experts.separate = {"w1", "w3", "w2"};
  if (source.number("router_jitter_noise", 0) > 0)
    model.spec.untrainable =
        fmt::format("{}: router_jitter_noise is not supported; set it to 0", source.config.origin());
  return model.finish([&](int /*block*/) { return model.usual_sublayers(experts); });
}

}  // namespace partita
