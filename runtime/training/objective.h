#pragma once

#include <span>
#include <vector>

#include "model/batch.h"
#include "runtime/data/example.h"
#include "runtime/job/token_loss.h"

namespace partita {

// What an objective makes of one micro-batch.
struct WeightedLabels {
  double loss = 0;  // summed over the micro-batch
  // For each label. Its weight is minus the derivative of `loss` with respect to the label's log-probability.
  std::vector<LabelWeight> weights;
};

// A loss, as it stands between forward and backward. Forward scores each label, the objective weighs each, and backward
// takes the weights. A step's loss is the sum of its micro-batches' losses over the sum of its rows' counts.
class Objective {
 public:
  virtual ~Objective() = default;

  // The row's share of the step's divisor. It is asked before any forward.
  virtual int64_t count(const Example& row) const = 0;
  // `scores` has one for each label that is not ignored, row after row. A rank without rows is asked too.
  virtual WeightedLabels weigh(std::span<const Example* const> rows, std::span<const LabelScore> scores) const = 0;
};

// The mean over the step's labels.
class CrossEntropy final : public Objective {
 public:
  explicit CrossEntropy(const TokenLoss& loss = {}) : loss_(loss) {}

  int64_t count(const Example& row) const override;
  WeightedLabels weigh(std::span<const Example* const> rows, std::span<const LabelScore> scores) const override;

 private:
  TokenLoss loss_;
};

}  // namespace partita
