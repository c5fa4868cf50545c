#pragma once

#include <functional>

#include "runtime/session/checked_job.h"

// Training rows of random tokens, for workloads and for plans without data.
namespace partita {

// `count` of the job's own kind: labelled rows, pairs or prompts. `example_of(row)` gives a row with labels, and with
// a source if it is a prompt or the model has an encoder. A decoder-only model's pair has its source as its prompt.
Dataset make_up_rows(const Job& job, const ModelFolder& folder, int64_t count,
                     const std::function<Example(int64_t)>& example_of);

// The rows that one step of the job takes; under GRPO, the prompts of a generation batch.
int64_t rows_of_a_step(const TrainingSettings& training, int ranks);

// 1 for a completion whose first token is odd. It costs nothing, and gives every group different rewards.
RewardFunction first_token_reward();

}  // namespace partita
