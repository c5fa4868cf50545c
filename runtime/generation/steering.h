#pragma once

#include "partita/types.h"
#include "runtime/generation/search.h"

namespace partita {

// One of a step's searches, as a user's functions know it.
struct SteeredSearch {
  int32_t place = 0;
  int64_t index = 0;  // of its example
  const Example* example = nullptr;
};

inline bool is_steered(const Steering& steering) { return steering.logits_processor || steering.stopping_criterion; }

// Takes the search's step. A user's own logits processor and stopping criterion run on the host between its parts.
void take_steered_step(const Steering& steering, std::span<const SteeredSearch> searches, const Search& search,
                       Device& device, Kernels& kernels);

}  // namespace partita
