#pragma once

#include <vector>

#include "comm/world.h"
#include "runtime/data/example_store.h"
#include "runtime/job/training_settings.h"

// How a step's rows are cut into passes by their lengths. It never depends on memory, so a job repeats exactly.
namespace partita {

// What any `micro_batch` of the examples' packs stay within.
BatchLimits limits_by_rows(Shapes examples, int64_t micro_batch);
// Room for nearly every micro-batch that chance puts together, and for the longest pack alone.
BatchLimits limits_by_tokens(Shapes examples, const TrainingSettings& settings);
// Twice a rank's share of a step, so that tokens decide the passes.
inline int64_t most_packs_of_a_pass(const TrainingSettings& settings) {
  return 2 * settings.micro_batch * settings.accumulation;
}

struct PassRules {
  BatchLimits limits;           // each pack must fit alone
  int64_t hidden = 0;           // the model's, which says what attention costs beside the matmuls
  bool shares_prompts = false;  // neighbours that have one prompt stay together as far as they fit, and it counts once
};

// For each pass, the places in `rows` that one rank computes. Packs stay whole, and work is spread evenly. Every rank
// has as many passes as the others: the fewest that hold the rows, and at least one.
std::vector<RowIndices> deal_by_tokens(const std::vector<Example>& examples, const RowIndices& rows,
                                       const PassRules& rules, const Placement& placement);

}  // namespace partita
