#pragma once

#include "model/model.h"

// The device memory that passes run in. Allocated<T> both sizes and allocates each, so a plan cannot be wrong about it.
namespace partita {

struct PassBuffers {
  PassBuffers(Arena& arena, const Model& model, DType dtype, const BatchLimits& capacity)
      : batch(arena, capacity, model.encoder().has_value()),
        cache(arena, model.buffer_needs().cache_entries(), dtype, capacity),
        scratch(arena, model.spec(), model.buffer_needs(), dtype, capacity) {}

  Pass pass(ParameterSource& parameters, Kernels& kernels, const BatchLimits& limits,
            const TrainingPass* training = nullptr) const {
    return {parameters, kernels, batch, cache, scratch, limits, training};
  }

  Batch batch;
  KvCache cache;
  Scratch scratch;
};

struct TrainingBuffers : PassBuffers {
  TrainingBuffers(Arena& arena, const Model& model, DType dtype, const BatchLimits& capacity, bool recomputes)
      : PassBuffers(arena, model, dtype, capacity), tape(arena, model, dtype, capacity, recomputes) {}

  Tape tape;
};

}  // namespace partita
