#pragma once

#include <array>
#include <optional>

#include "core/dropout.h"
#include "core/heads.h"

// The operations that read a sharded weight. T is the weight's type: fp32, bf16 or fp16.
namespace partita {

enum class Activation { none, relu, gelu, gelu_tanh, silu };

// `layer` takes the row's mean away first, and `none` only scales and changes the type.
enum class NormKind { none, rms, layer };

// x * (weight + offset) * scale / sqrt(mean(x^2) + epsilon) + bias
struct Norm {
  NormKind kind = NormKind::none;
  Tensor weight;  // T [1, width], or empty
  Tensor bias;    // the same
  float epsilon = 0;
  float scale = 1;
  float offset = 0;
};

// What LoRA adds to a matmul's sums, before the bias. Each term adds scale * reduced * weight^T to a run of the
// columns, and no two runs overlap.
struct LowRank {
  struct Term {
    Tensor reduced;  // T [rows, rank]: the input times LoRA's A
    Tensor weight;   // T [columns, rank], dense: LoRA's B
    int32_t first_col = 0;
    float scale = 1;
  };

  std::array<Term, 3> terms;  // as many as a query, a key and a value
  int count = 0;

  LowRank slice_rows(int64_t first, int64_t rows) const {
    LowRank part = *this;
    for (Term& term : part.terms) term.reduced = term.reduced.slice_rows(first, rows);
    return part;
  }
};

// An MLP's activation: activated = dropout(activation(gate) * up), or without a gate, dropout(activation(up)).
// Backward finds the gradient of `activated` there. It leaves forward's values in `activated`, which therefore need not
// be saved, and replaces `gate_up` by its gradient.
struct ActivateOp {
  Tensor gate_up;  // T [rows, width], or with a gate [rows, 2 * width]: the gate, then up
  Activation activation = Activation::none;
  bool gated = false;
  Dropout dropout;
  Tensor activated;  // T [rows, width]
};

// Turns pairs of each head's first 2 * frequencies.cols values by position * frequency, in place.
struct RotaryOp {
  Heads heads;
  Tensor vectors;            // T [rows, heads.width() + heads.key_width()]: queries, then keys
  Tensor positions;          // int32 [rows, 1]
  Tensor frequencies;        // fp32 [1, pairs]
  bool interleaved = false;  // a pair is two neighbours, and not one value from each half
  float factor = 1;          // on the turned values
  // RMS norms over each head, applied first. They need every value to be turned.
  Norm query_norm;
  Norm key_norm;
  Tensor kept_input;  // as `vectors`, or empty: gets a copy of them as they were, for the norms' backward
};

// output (+)= dropout(activation(norm(input) * weight^T + low_rank + bias)), for a weight of [n, k]. The activation
// reads values that are rounded to T, as training saves them.
struct LinearOp {
  Tensor input;  // [rows, k]: fp32 with a norm, otherwise T
  std::optional<Norm> norm;
  Tensor bias;    // T [1, n], or empty
  Tensor output;  // [rows, n], or [rows, n / 2] when gated: T or fp32, and T with an activation
  Activation activation = Activation::none;
  bool gated = false;              // the result is a gate beside up, and the output is activation(gate) * up
  bool accumulate = false;         // adds to an fp32 output
  Tensor norm_scratch;             // T, room for [rows, k]; needed with a norm
  Tensor matmul_scratch;           // T, room for [rows, n]; needed with an activation
  LowRank low_rank;                // never with a norm
  Tensor sum_scratch;              // fp32 [at least 1, at least n, in fours]; needed with `low_rank`
  std::optional<RotaryOp> rotary;  // then turns the first columns of a T output, which has no activation
  // For training.
  Tensor kept;             // T [rows, n], or empty: gets what the activation reads
  Dropout dropout;         // only with an activation, or with `accumulate`
  Tensor dropout_scratch;  // fp32, room for [rows, n]; needed with the second

  bool trains() const { return !kept.empty() || dropout.exists(); }
};

// input_gradient (+)= output_gradient * weight
struct LinearBackwardOp {
  Tensor output_gradient;  // T [rows, n]
  Tensor input_gradient;   // T or fp32 [rows, k]
  bool accumulate = false;
  std::optional<ActivateOp> activation;  // whose `activated` is the input: its backward then follows
};

// The experts that some tokens chose. A pair is a token and one of its choices, and pair p is of token p / chosen.
struct ExpertChoices {
  static constexpr int kMostExperts = 1024;

  int count = 0;
  int chosen = 0;
  Tensor experts;  // int32 [pairs, 1]
  // Expert e has the pairs order[offsets[e]] up to order[offsets[e + 1]], ascending.
  Tensor order;    // int32 [pairs, 1]
  Tensor offsets;  // int32 [count + 1, 1]

  ExpertChoices of_tokens(int64_t tokens) const {
    return {count, chosen, experts.reshaped(tokens * chosen, 1), order.reshaped(tokens * chosen, 1), offsets};
  }
  // How many pairs read each row of a matrix that has a row for each token, or for each pair.
  int pairs_of_row(const Tensor& matrix) const { return matrix.rows == experts.rows ? 1 : chosen; }
};

// Where the experts' matrices lie in a stack of them, and which of its rows a tensor has.
struct ExpertRows {
  int64_t each = 0;          // rows of one expert's matrix
  bool interleaved = false;  // the stack has each expert's first row, then each one's second, and so on
  int64_t first = 0;         // above 0 in a shard

  // Of the tensor. It may lie outside it.
  constexpr int64_t row(int count, int expert, int64_t own_row) const {
    return (interleaved ? own_row * count + expert : expert * each + own_row) - first;
  }
};

// For each pair, with its expert's matrix and bias: output (+)= scale * norm(input) * matrix^T + bias, and then the
// activation. A shard writes only the columns that it has rows for.
struct ExpertLinearOp {
  ExpertChoices choices;
  ExpertRows rows;
  Tensor input;  // [tokens or pairs, k]: fp32 with a norm, otherwise T
  std::optional<Norm> norm;
  Tensor bias;                               // T [1, count * n], or empty
  Tensor output;                             // T [pairs, n], or n / 2 with an activation; fp32 for a shard
  Activation activation = Activation::none;  // of a gate, as in LinearOp, like the two scratches
  Tensor norm_scratch;
  Tensor matmul_scratch;
  bool transposes = true;  // otherwise it multiplies by the matrix itself, as backward does, and has no bias
  bool accumulate = false;
  float scale = 1;
  // Of an expert's two projections. It has an input for each pair, and the first has read the choices since they were
  // written.
  bool is_second = false;
};

// output[i] (+)= scale * table[ids[i] - first_id]. Rows whose id is outside this table are left as they are.
struct EmbedOp {
  Tensor ids;  // int32 [rows, 1]
  int64_t first_id = 0;
  Tensor output;  // fp32 [rows, width]
  float scale = 1;
  bool accumulate = false;
};

// table_gradient[ids[i] - first_id] += scale * output_gradient[i], for the ids inside this table. Ids may repeat.
struct EmbedBackwardOp {
  Tensor ids;  // int32 [rows, 1]
  int64_t first_id = 0;
  Tensor output_gradient;  // fp32 [rows, width]
  float scale = 1;
  int32_t padding_id = -1;  // gets no gradient, as torch's padding_idx
};

}  // namespace partita
