#include "model/families/llama_like.h"

namespace partita {

ModelSpec describe_smollm3(const Source& source) {
  LlamaLike model(source, {.vocabulary = 128256,
                           .hidden = 2048,
                           .layers = 36,
                           .heads = 16,
                           .key_heads = 4,
                           .rotary = {32768, 2e6},
                           .is_tied = true,
                           .pad = 128004,
                           .end = 128001});
  const MlpSpec mlp = model.read_llamas_biases();
  const RotaryPositions rotary = model.rotary_of(rope_section(source));
  // Despite the name, a 1 is a layer that has rotary positions.
  const auto listed = source.config.integers("no_rope_layers", 0, 1);
  return model.finish([&](int block) {
    if (listed && block >= std::ssize(*listed))
      source.config.refuse("no_rope_layers", "it must have a value for each layer");
    const bool turns = listed ? (*listed)[block] == 1 : (block + 1) % source.count({"no_rope_layer_interval"}, 4) != 0;
    model.attention.rotary = turns ? std::optional(rotary) : std::nullopt;
    model.attention.heads.window =
        model.slides(block, source.flag("use_sliding_window", false) && !turns) ? model.window(0) : 0;
    return model.usual_sublayers(mlp);
  });
}

}  // namespace partita
