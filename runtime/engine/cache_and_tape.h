#pragma once

#include <optional>

#include "runtime/engine/memory_plan.h"
#include "runtime/engine/pass_buffers.h"

namespace partita {

// The KV cache's slots and training's buffers, which take turns in one allocation.
class CacheAndTape {
 public:
  // Gives `cache` its slots. `kernels` may be null if the plan does not train. The references must outlive it.
  CacheAndTape(Device& device, TrainingKernels* kernels, const Model& model, const MemoryPlan& plan, KvCache& cache);

  // Each gives the memory to one side, and what the other held is lost. The second returns whether the cache had it.
  void turn_to_cache() { turn_to(Holder::cache); }
  bool turn_to_training();

  TrainingBuffers& training() { return training_.value(); }
  // Null unless the tape offloads.
  CheckpointPager* pager() { return pager_ ? &*pager_ : nullptr; }

 private:
  enum class Holder { nobody, cache, training };

  bool turn_to(Holder holder);

  Device& device_;
  TrainingKernels* kernels_;
  const ModelSpec& spec_;
  Buffer memory_;
  int64_t overlap_ = 0;  // in bytes
  Arena offloaded_;
  std::optional<CheckpointPager> pager_;
  std::optional<TrainingBuffers> training_;
  Holder holder_ = Holder::nobody;
};

}  // namespace partita
