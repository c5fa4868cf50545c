#pragma once

#include "kernels/ops.h"
#include "kernels/search/team.h"

// The operations of a mixture of experts that read no sharded weight. T is the model's type. A token's results are
// those of its choices, and then that of the shared expert if there is one.
namespace partita {

// Each token chooses the experts with the largest logits, the likeliest first, and of two equal ones the earlier.
struct RouteOp {
  // fp32 [tokens, count], and a further column for a shared expert. They become the softmax of the experts' logits, and
  // the sigmoid of the shared one's.
  Tensor logits;
  ExpertChoices choices;
  Tensor weights;           // fp32 [tokens, results]: the probability of each
  bool normalizes = false;  // the weights of a token's choices are scaled to sum to 1

  constexpr bool has_shared() const { return logits.cols > choices.count; }
};

// output (+)= the sum of each token's results, in order, times their weights.
struct MixOp {
  Tensor results;         // T [pairs, width]
  Tensor shared_results;  // T [tokens, width], or empty
  Tensor weights;         // fp32 [tokens, results], or empty for ones
  Tensor output;          // T or fp32 [tokens, width]
  bool accumulate = false;

  constexpr int chosen() const { return static_cast<int>(results.rows) / static_cast<int>(output.rows); }
};

// Finishes an ExpertLinearOp without its activation, each of whose columns one rank has computed. A rank's part has all
// the columns, with a row for each pair.
struct ExpertJoinOp {
  RankParts parts;
  Tensor experts;  // as in ExpertChoices
  Tensor bias;
  Tensor output;  // T
};

// As an ActivateOp with a gate, for ClampedSwiglu. Gate and up take turns in the columns.
struct ClampedSwigluOp {
  Tensor gate_up;    // T [rows, 2 * width]
  Tensor activated;  // T [rows, width]
  bool is_backward = false;
};

// How many times each token counts towards the experts' loads: the differences of these offsets, or else once.
struct TokenRepeats {
  Tensor offsets;  // int32 [tokens + 1, 1], or empty

  PARTITA_ON_DEVICE float of(int64_t token) const {
    const auto* all = reinterpret_cast<const int32_t*>(offsets.data);
    return offsets.rows > 0 ? static_cast<float>(all[token + 1] - all[token]) : 1;
  }
};

struct ExpertLoad {
  float tokens;       // that chose the expert
  float probability;  // summed over all tokens
};

struct ExpertLoadsOp {
  RouteOp route;  // as it ran
  TokenRepeats counts;
  Tensor loads;  // fp32, an ExpertLoad for each expert
};

// Replaces the results of a MixOp by their gradients.
struct MixBackwardOp {
  MixOp forward;            // its output holds the output's gradient, in T
  Tensor weight_gradients;  // as the weights
};

struct RouteBackwardOp {
  RouteOp forward;  // as it ran
  Tensor weight_gradients;
  TokenRepeats counts;
  Tensor load_weights;    // fp32 [1, count]: the loss's derivative by each expert's summed probability
  Tensor logit_gradient;  // T, as the logits
};

// For each expert, over its pairs: its matrix of sums (+)= scale * left^T * right.
struct ExpertGradientOp {
  ExpertChoices choices;
  ExpertRows rows;
  Tensor left;   // T [pairs, rows.each]
  Tensor right;  // T [tokens or pairs, k]
  Tensor sums;   // fp32 [count * rows.each, k]
  bool accumulate = false;
  float scale = 1;
};

}  // namespace partita
