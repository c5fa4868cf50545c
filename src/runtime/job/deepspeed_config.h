#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "io/layered_settings.h"
#include "partition/planner.h"

namespace partita {

struct Sharding {
  Budget budget;
  int64_t persistence_threshold = 0;
};

// What a job and its DeepSpeed config say together.
struct EngineSettings {
  DType dtype = DType::f32;
  Sharding sharding;
  std::vector<std::string> unused;  // keys of the DeepSpeed config that have no effect
};

// `hidden` is the model's hidden size, from which transformers fills "auto". Without a DeepSpeed config, the
// result is stage 3 with no limit but memory.
EngineSettings read_engine_settings(const LayeredSettings& job, int64_t hidden);

}  // namespace partita
