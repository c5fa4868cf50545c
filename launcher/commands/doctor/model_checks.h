#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/world.h"

namespace partita {

struct ModelCheck {
  std::string name;        // as "decoding in place"
  std::string difference;  // from one rank's result; empty if there is none
};

// Collective. Trains and decodes a small random Llama on all ranks, and again on rank 0 alone.
std::vector<ModelCheck> check_small_model(World& world, std::optional<int> gpu, bool computes_in_bf16);

}  // namespace partita
