#pragma once

#include <span>
#include <vector>

#include "model/batch.h"
#include "runtime/data/example.h"
#include "runtime/data/packing.h"
#include "runtime/evaluation/token_statistics.h"
#include "runtime/job/token_loss.h"
#include "runtime/training/by_place.h"
#include "runtime/training/measures.h"

namespace partita {

// One row of a micro-batch, after forward.
struct ScoredRow {
  int64_t place = 0;  // among the step's rows
  const Example* example = nullptr;
  std::span<const LabelScore> scores;  // one for each label that is not ignored
};

// What an objective makes of one micro-batch.
struct WeightedLabels {
  double loss = 0;  // summed over the micro-batch
  // For each label. Its weight is minus the derivative of `loss` with respect to the label's log-probability.
  std::vector<LabelWeight> weights;
};

// One step's loss, as it stands between forward and backward. Forward scores each label, the objective weighs each, and
// backward takes the weights. The step's loss is the sum of its micro-batches' losses over the sum of its rows' counts,
// if they have any.
class Objective {
 public:
  virtual ~Objective() = default;

  // The row's share of the step's divisor. It is asked before any forward.
  virtual int64_t count(const Example& /*row*/) const { return 0; }
  // A pack's rows come together. A rank without rows is asked too.
  virtual WeightedLabels weigh(std::span<const ScoredRow> rows) = 0;

  virtual float temperature() const { return 1; }
  // Whether neighbouring rows often have one prompt, which they may then share.
  virtual bool has_groups() const { return false; }
};

// The mean over the step's labels.
class CrossEntropy final : public Objective {
 public:
  explicit CrossEntropy(const TokenLoss& loss = {}) : loss_(loss) {}

  int64_t count(const Example& row) const override;
  WeightedLabels weigh(std::span<const ScoredRow> rows) override;

  // Collective. As TRL logs them: for each round of so many of the step's `packs`.
  Measures measure(World& world, const std::vector<Pack>& packs, int64_t round);

 private:
  TokenLoss loss_;
  ByPlace<TokenStatistics> statistics_;
};

// A script's own: minus the sum of each label's log-probability times the row's weight for it.
class TokenWeights final : public Objective {
 public:
  explicit TokenWeights(float temperature) : temperature_(temperature) {}

  WeightedLabels weigh(std::span<const ScoredRow> rows) override;
  float temperature() const override { return temperature_; }

 private:
  float temperature_;
};

}  // namespace partita
