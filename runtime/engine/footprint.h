#pragma once

#include <array>
#include <optional>
#include <utility>

#include "core/device.h"
#include "partition/offload.h"

namespace partita {

// For messages.
constexpr double gibibytes(int64_t bytes) { return static_cast<double>(bytes) / (1 << 30); }

// One rank's share of memory.
struct RankMemory {
  MemoryInfo device;
  std::optional<MemoryInfo> host;  // beside a GPU; on the CPU, the device's memory is the host's

  int64_t on_device(const TierBytes& bytes) const { return bytes.device + (host ? 0 : bytes.host); }
};

// All that a rank allocates, by kind.
struct Footprint {
  TierBytes weights;
  TierBytes gathered;  // copies of weights, and the buffers that they or activations pass through
  TierBytes gradients;
  TierBytes optimizer;
  TierBytes training;  // activations
  // Activations, the search, and as much of the KV cache as does not fit where training's activations lie. On the host,
  // logits.
  TierBytes evaluation;
  TierBytes reference;  // the weights of DPO's or GRPO's reference that are not the model's frozen ones

  // Under the names that reports give them.
  std::array<std::pair<const char*, TierBytes>, 7> kinds() const {
    return {{{"weights", weights},
             {"reference_weights", reference},
             {"gathered_weights", gathered},
             {"gradients", gradients},
             {"optimizer", optimizer},
             {"training_activations", training},
             {"evaluation_activations", evaluation}}};
  }
  TierBytes state() const { return weights + reference + gradients + optimizer; }
  TierBytes total() const { return state() + gathered + training + evaluation; }
};

}  // namespace partita
