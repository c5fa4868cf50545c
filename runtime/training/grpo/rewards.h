#pragma once

#include "partita/types.h"
#include "runtime/training/grpo/advantages.h"
#include "runtime/training/recipe.h"

namespace partita {

// Some of a data set's prompts, and a group of completions for each.
struct Sampled {
  const Dataset& data;
  const RowIndices& prompts;
  const Evaluation& evaluation;  // a row for each of those
  const Tokenizer* tokenizer;    // null if the model has none

  int64_t group() const { return std::ssize(evaluation.rows.front().sequences); }
  int64_t size() const { return std::ssize(prompts) * group(); }
  const Generated& completion(int64_t index) const {
    return evaluation.rows[index / group()].sequences[index % group()];
  }
  const PromptRow& row_of(int64_t index) const { return data.prompts[prompts[index / group()]]; }
  // Without a tokenizer, its ids.
  Json text_of(int64_t index) const;
};

struct Rewards {  // NOLINT(bugprone-exception-escape): destroying a JSON value may allocate
  std::vector<RewardColumn> columns;
  Measures measures;  // from log_metric
  Json extra;         // from log_extra: for each completion, an object or null
};

// Collective. The ranks share the prompts out, and each gets all the results. If a function fails, they all throw an
// Error that names it and the row.
Rewards compute_rewards(World& world, const std::vector<RewardFunction>& functions, const Sampled& sampled,
                        const Moment& now);

}  // namespace partita
