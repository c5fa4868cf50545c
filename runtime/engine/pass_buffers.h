#pragma once

#include "model/model.h"

// The device memory that passes run in. Allocated<T> both sizes and allocates each, so a plan cannot be wrong about it.
namespace partita {

struct PassBuffers {
  // With `lent_slots`, the KV cache's slots are left to a CacheAndTape.
  enum class Kind { inference, lent_slots, training };

  PassBuffers(Arena& arena, const Model& model, DType dtype, const BatchLimits& capacity, Kind kind = Kind::inference)
      : batch(arena, model.buffer_needs(), capacity),
        cache(arena, model.spec(), model.buffer_needs(), dtype, capacity),
        scratch(arena, model.spec(), model.buffer_needs(), dtype, capacity, kind == Kind::training) {
    if (kind != Kind::lent_slots) cache.take_slots(arena);
  }

  Pass pass(ParameterSource& parameters, Kernels& kernels, const TrainingPass* training = nullptr) const {
    return {parameters, kernels, batch, cache, scratch, training};
  }

  Batch batch;
  KvCache cache;
  Scratch scratch;
};

struct TrainingBuffers : PassBuffers {
  TrainingBuffers(Arena& arena, Arena& host, const Model& model, DType dtype, const BatchLimits& capacity,
                  const TapePlan& plan)
      : PassBuffers(arena, model, dtype, capacity, Kind::training), tape(arena, host, model, dtype, capacity, plan) {}

  Tape tape;
};

}  // namespace partita
