#pragma once

namespace partita {

// What a label's loss is, in training and in evaluation. By default, it is minus the label's log-probability.
struct TokenLoss {
  double smoothing = 0;                // as by transformers' LabelSmoother
  bool scales_by_probability = false;  // TRL's dft; the probability has no gradient
};

}  // namespace partita
