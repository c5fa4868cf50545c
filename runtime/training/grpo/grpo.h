#pragma once

#include <memory>

#include "runtime/training/grpo/grpo_objective.h"
#include "runtime/training/grpo/rewards.h"

namespace partita {

// What to sample from, for any `count` of the prompts: the set holds the longest, and is yet to be sized.
EvalSet sampling_set(const StoredDataset& prompts, int64_t count);

// Group relative policy optimization, which samples on the shards that it trains.
class Grpo final : public Recipe {
 public:
  // `sampling` is the sized sampling_set of the job's rows. It and `tokenizer`, which may be null, must outlive it.
  Grpo(RecipeParts parts, const EvalSet& sampling, const Tokenizer* tokenizer, std::vector<RewardFunction> functions);

  void begin(const std::string& unfinished_work, const std::function<void()>& guard) override;
  StepResult take_step(RowOrder& order, DataPosition& position, const Moment& now) override;
  StepResult take_step(const Dataset& rows, const Moment& now) override;
  RecipeEvaluation evaluate(const EvalSet& set, const Moment& now) override;

  std::string unfinished_work() const override { return unfinished_ ? unfinished_->to_bytes() : ""; }

 private:
  // What sampling adds to a step's result.
  struct Tally {
    Measures measures;
    int64_t tokens = 0;
  };

  // `set` has been sized for prompts at least as long. Each prompt's samples follow from `stream` and its place.
  Evaluation sample(EvalSet set, const Dataset& data, const RowIndices& prompts, uint64_t stream);
  // Rewards the samples, and has the reference score them. It sets `rewards`, unless that is null.
  Rollouts judge(const Sampled& sampled, const Capacity& needed, const Moment& now, Tally& tally,
                 std::vector<double>* rewards = nullptr);
  StepResult learn(std::span<const GrpoObjective::Part> parts, const Capacity& needed, float temperature,
                   const Moment& now, const Stopwatch& stopwatch, Tally tally, Rollouts& last);

  RecipeParts parts_;
  const GrpoSettings& settings_;
  const EvalSet& sampling_;
  const Tokenizer* tokenizer_;
  std::vector<RewardFunction> functions_;
  Capacity own_capacity_;  // for the job's rows
  std::function<void()> guard_;
  std::shared_ptr<Rollouts> unfinished_;  // null unless the next step goes on with it
};

}  // namespace partita
