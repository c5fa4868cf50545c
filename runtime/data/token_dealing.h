#pragma once

#include <vector>

#include "comm/world.h"
#include "runtime/data/example.h"

namespace partita {

// As `deal`, but a pass takes as many rows as `limits` allow, and there are as few passes as that needs: at least one.
// With `shares_prompts`, neighbours that have one prompt stay together as far as they fit, and it counts once. Each
// pack must fit alone.
std::vector<RowIndices> deal_by_tokens(const std::vector<Example>& examples, const RowIndices& rows,
                                       const BatchLimits& limits, bool shares_prompts, const Placement& placement);

}  // namespace partita
