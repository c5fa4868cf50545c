#pragma once

#include <string>
#include <vector>

#include "runtime/engine/engine.h"
#include "runtime/evaluation/eval_set.h"

namespace partita {

// One block's output, or the logits, over all rows in the order of the set's batches.
struct Output {
  std::string name;
  std::vector<float> values;
};

// Collective: every rank runs every batch. The logits come last, and cover the checkpoint's own vocabulary.
std::vector<Output> collect_outputs(Engine& engine, const EvalSet& set);

// For each of `ours`, its relative L2 distance from what transformers computes in fp32 from `folder`.
std::vector<double> compare_with_transformers(const std::vector<Output>& ours, const EvalSet& set,
                                              const std::filesystem::path& folder);

}  // namespace partita
