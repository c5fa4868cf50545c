#pragma once

#include <cmath>

#include "model/batch.h"
#include "runtime/job/token_loss.h"

namespace partita {

// The factor of a label's cross-entropy in the loss.
inline double label_weight(const LabelScore& score, const TokenLoss& loss) {
  return loss.scales_by_probability ? std::exp(score.log_probability()) : 1;
}

inline double cross_entropy(const LabelScore& score, const TokenLoss& loss) {
  const double smoothing = loss.smoothing;
  const double mean_logit = smoothing > 0 ? score.mean_logit : 0;
  return label_weight(score, loss) *
         (score.largest_logit - ((1 - smoothing) * score.label_logit + smoothing * mean_logit) + score.log_sum);
}

}  // namespace partita
