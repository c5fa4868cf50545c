// Llama 1 to 3, and SmolLM 1 and 2.
#include "model/families/llama_like.h"

namespace partita {

ModelSpec describe_llama(const Source& source) {
  LlamaLike model(source, {.end = 2});
  model.read_rotary();
  const MlpSpec mlp = model.read_llamas_biases();
  return model.finish([&](int /*block*/) { return model.usual_sublayers(mlp); });
}

}  // namespace partita
