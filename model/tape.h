#pragma once

#include <span>

#include "model/layers/stack.h"

namespace partita {

class Model;

// What a training forward saves for backward, and where backward computes. It holds activations, and never weights.
struct Tape {
  // `host` is pinned main memory, for the checkpoints that the plan offloads.
  Tape(Arena& arena, Arena& host, const Model& model, DType dtype, const BatchLimits& capacity, const TapePlan& plan);

  // For a batch of these rows. A token's dropout masks depend on its row's stream, its stack and its position alone.
  void set_dropout_keys(Device& device, std::span<const uint64_t> streams, std::span<const TokenIds> sources,
                        std::span<const TokenIds> labels) const;

  Stack::Saved encoder;
  Stack::Saved decoder;
  BackwardScratch scratch;
  Tensor label_weights;  // fp32 [labels, 2], a LabelWeight a row; the host sets them before backward
};

}  // namespace partita
