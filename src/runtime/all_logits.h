#pragma once

#include "runtime/engine.h"

namespace partita {

// The logits after each of a batch's decoder inputs, for the sources that the engine last encoded.
struct AllLogits {
  // Collective.
  AllLogits(Engine& engine, std::span<const TokenIds> inputs, const decltype(Pass::observer)& observer = {})
      : room(Arena::fitted(engine.device(), [&](Arena& arena) {
          int64_t tokens = 0;
          for (const TokenIds& row : inputs) tokens += std::ssize(row);
          values = arena.take(DType::f32, tokens, engine.model().spec().vocabulary);
        })) {
    engine.workspace().set_targets(inputs, inputs);  // any labels will do, so long as all count
    engine.run(Phase::score, [&](Pass pass) {
      pass.observer = observer;
      engine.model().label_logits(pass, values);
    });
  }

  Tensor values;  // fp32 [the rows' tokens end to end, vocabulary]
  Arena room;
};

}  // namespace partita
