#pragma once

#include <string>

#include "comm/world.h"
#include "core/parameters.h"

namespace partita {

// Collective, and the ranks share the reading. A checksum of every value of the table's tensors, in bf16, so that a
// copy of the model in that type is the same model. docs/checkpoints.md defines it.
std::string digest_of_weights(World& world, const WeightReader& weights, const ParameterTable& table);

}  // namespace partita
