#include "model/families/llama_like.h"

namespace partita {

ModelSpec describe_granite(const Source& source) {
  LlamaLike model(source, {.end = 2});
  const MlpSpec mlp = model.read_llamas_biases();
  model.read_rotary();
  model.attention.heads.score_scale = source.positive("attention_multiplier", 1);
  model.spec.decoder.embedding_scale = source.number("embedding_multiplier", 1);
  model.spec.head_scale = 1 / source.positive("logits_scaling", 1);
  std::vector<SublayerSpec> sublayers = model.usual_sublayers(mlp);
  for (SublayerSpec& sublayer : sublayers) sublayer.result_scale = source.number("residual_multiplier", 1);
  return model.finish([&](int /*block*/) { return sublayers; });
}

}  // namespace partita
