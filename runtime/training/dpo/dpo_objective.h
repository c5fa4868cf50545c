#pragma once

#include "runtime/job/objective_settings.h"
#include "runtime/training/objective.h"

namespace partita {

// DPO's loss on some pairs, as TRL's DPOTrainer takes it: the mean over micro-batches of each one's mean. Here a
// micro-batch is so many consecutive pairs, whichever passes they go through.
class DpoObjective final : public Objective {
 public:
  // `rows` are the pairs' examples, and `reference` has the reference's log-probability of each of those.
  DpoObjective(const DpoSettings& settings, const std::vector<Example>& examples, const RowIndices& rows,
               std::vector<double> reference, int64_t micro_batch);

  WeightedLabels weigh(std::span<const ScoredRow> rows) override;
  bool has_groups() const override { return true; }

  // Collective. TRL's metrics, for each round of so many pairs.
  Measures measure(World& world, int64_t round);

 private:
  // Of one pair, in the step's loss.
  struct Share {
    double of_pair = 0;
    double of_chosen_label = 0;
  };
  // Sums over one answer's labels.
  struct Answer {
    TokenStatistics tokens;
    double log_probability = 0;
    double mean_logit = 0;
  };

  const DpoSettings& settings_;
  std::vector<double> reference_;
  std::vector<Share> shares_;
  ByPlace<Answer> answers_;
};

}  // namespace partita
