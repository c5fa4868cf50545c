#pragma once

#include "model/batch.h"

namespace partita {

// A label's cross-entropy, smoothed as by transformers' LabelSmoother. Without smoothing, it is minus the label's
// log-probability.
inline double cross_entropy(const LabelScore& score, double smoothing) {
  const double mean_logit = smoothing > 0 ? score.mean_logit : 0;
  return score.largest_logit - ((1 - smoothing) * score.label_logit + smoothing * mean_logit) + score.log_sum;
}

}  // namespace partita
