#include "model/families/llama_like.h"

namespace partita {

ModelSpec describe_gpt_oss(const Source& source) {
  LlamaLike model(source,
                  {201088, 2880, 2880, /*layers=*/36, /*heads=*/64, /*key_heads=*/8, 64, {131072, 150000}, 1e-5});
  model.read_attention_bias(true);
  model.attention.sinks = "self_attn.sinks";
  const Settings rope = rope_section(source);
  const Json usual_rope{
      {"rope_type", "yarn"}, {"factor", 32}, {"truncate", false}, {"original_max_position_embeddings", 4096}};
  model.attention.rotary = model.rotary_of(rope.values().empty() ? Settings(usual_rope, rope.origin()) : rope);

  ExpertsSpec experts = model.experts("mlp", {"num_local_experts", "num_experts"}, 128, 4, model.mlp.width);
  experts.normalizes = true;
  experts.router = {"mlp.router", /*has_bias=*/true};
  experts.stacked = {.has_bias = true, .transposed = true};
  experts.separate.reset();
  experts.activation.reset();
  return model.finish([&](int block) {
    model.attention.heads.window = model.slides(block, block % 2 == 0) ? model.window(128) : 0;
    return model.usual_sublayers(experts);
  });
}

}  // namespace partita
