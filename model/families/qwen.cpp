// Qwen 2 and 3, dense and with experts.
#include <algorithm>

#include "model/families/llama_like.h"

namespace partita {
namespace {

int sliding_window(const Source& source, const LlamaLike& model) {
  return source.flag("use_sliding_window", false) ? model.window(4096) : 0;
}

int64_t max_window_layers(const Source& source) { return source.config.integer("max_window_layers", 0).value_or(28); }

void add_qwen3_attention(LlamaLike& model) {
  model.read_attention_bias(false);
  model.add_query_and_key_norms(/*over_each_head=*/true);
}

LlamaDefaults dense_defaults(int64_t head_size) {
  return {.vocabulary = 151936, .mlp_width = 22016, .key_heads = 32, .head_size = head_size, .rotary = {32768}};
}

ModelSpec finish_dense(const Source& source, LlamaLike& model) {
  model.read_rotary();
  const int window = sliding_window(source, model);
  return model.finish([&](int block) {
    model.attention.heads.window = window > 0 && model.slides(block, block >= max_window_layers(source)) ? window : 0;
    return model.usual_sublayers(model.mlp);
  });
}

// Some blocks may have an ordinary MLP in place of the experts.
BranchSpec feed_forward(const Source& source, const LlamaLike& model, const ExpertsSpec& experts, int block) {
  const auto dense = source.config.integers("mlp_only_layers", 0, Settings::kLargest).value_or(std::vector<int64_t>());
  if (std::ranges::count(dense, block) > 0 || (block + 1) % source.count({"decoder_sparse_step"}, 1) != 0)
    return model.mlp;
  return experts;
}

}  // namespace

ModelSpec describe_qwen2(const Source& source) {
  LlamaLike model(source, dense_defaults(0));
  model.set_attention_biases(true, false);
  return finish_dense(source, model);
}

ModelSpec describe_qwen3(const Source& source) {
  LlamaLike model(source, dense_defaults(128));
  add_qwen3_attention(model);
  return finish_dense(source, model);
}

ModelSpec describe_qwen2_moe(const Source& source) {
  LlamaLike model(source, {151936, 2048, 5632, /*layers=*/24, /*heads=*/16, /*key_heads=*/16, 0, {32768}});
  model.set_attention_biases(source.flag("qkv_bias", true), false);
  model.read_rotary();
  ExpertsSpec experts = model.experts("mlp", {"num_experts"}, 60, 4, source.size({"moe_intermediate_size"}, 1408));
  experts.shared = model.gated_mlp("mlp.shared_expert", source.size({"shared_expert_intermediate_size"}, 5632));
  experts.shared_gate = {"mlp.shared_expert_gate"};
  return model.finish([&](int block) {
    const bool slides = model.slides(block, block % 2 == 0 && block < max_window_layers(source));
    model.attention.heads.window = slides ? sliding_window(source, model) : 0;
    return model.usual_sublayers(feed_forward(source, model, experts, block));
  });
}

ModelSpec describe_qwen3_moe(const Source& source) {
  LlamaLike model(source, {151936, 2048, 6144, /*layers=*/24, /*heads=*/32, /*key_heads=*/4, 0, {32768}});
  add_qwen3_attention(model);
  model.read_rotary();
  model.attention.heads.window = sliding_window(source, model);
  const ExpertsSpec experts =
      model.experts("mlp", {"num_experts", "num_local_experts"}, 128, 8, source.size({"moe_intermediate_size"}, 768));
  return model.finish([&](int block) { return model.usual_sublayers(feed_forward(source, model, experts, block)); });
}

}  // namespace partita
