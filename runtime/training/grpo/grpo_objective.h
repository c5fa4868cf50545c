#pragma once

#include "runtime/job/objective_settings.h"
#include "runtime/training/grpo/rollouts.h"
#include "runtime/training/objective.h"

namespace partita {

// GRPO's clipped loss on some completions, as TRL's GRPOTrainer takes it. It holds the step's examples.
class GrpoObjective final : public Objective {
 public:
  // Consecutive completions of one generation batch, which must outlive the objective.
  struct Part {
    const Rollouts* rollouts = nullptr;
    int64_t first = 0;
    int64_t count = 0;
    bool is_fresh = false;  // the weights are those that sampled them
  };

  // The bnpo loss depends on TRL's micro-batches: each of `ranks` has a slice of a part, in order of length.
  GrpoObjective(const GrpoSettings& settings, float temperature, std::span<const Part> parts, int64_t micro_batch,
                int ranks);

  // Those of the completions that are not masked.
  const std::vector<Example>& examples() const { return examples_; }

  WeightedLabels weigh(std::span<const ScoredRow> rows) override;
  float temperature() const override { return temperature_; }
  bool has_groups() const override { return true; }

  struct Findings {
    Measures measures;
    Measures sampling_gaps;  // between decoding and this pass, over the fresh completions
  };
  // Collective.
  Findings measure(World& world);

 private:
  struct Row {
    const Completion* completion;
    double share;  // of each of its tokens' losses, in the step's
    bool is_fresh;
  };
  // Over one completion's tokens.
  struct Sums {
    double tokens = 0;
    double entropy = 0;
    double divergence = 0;
    double clipped_low = 0;
    double clipped_high = 0;
    double gap = 0;
    double largest_gap = 0;
  };

  std::vector<double> shares_of(const Part& part, int64_t micro_batch, int ranks) const;
  Sums weigh_row(const Row& row, std::span<const LabelScore> scores, WeightedLabels& labels) const;

  const GrpoSettings& settings_;
  float temperature_;
  int64_t completions_ = 0;  // with the masked ones
  std::vector<Example> examples_;
  std::vector<Row> rows_;  // beside those
  ByPlace<Sums> sums_;
};

}  // namespace partita
