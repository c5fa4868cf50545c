#pragma once

#include "runtime/engine/memory_plan.h"

namespace partita {

// Into how many groups the ranks are divided, each of which holds all the weights between its ranks. The choice lasts
// as long as the weights stay loaded, and changes no result. `training` is the least that must then still fit.
int choose_groups(const Model& model, const EngineSettings& settings, const Placement& placement,
                  const RankMemory& memory, const Capacity& training);

}  // namespace partita
