#pragma once

#include "core/gradient_sink.h"
#include "kernels/ops.h"

// The operations that only training runs. T is the model's type. The gradient of a weight is fp32.
namespace partita {

// output (+)= scale * left * right, either of which may be transposed first. Both factors are T, and are summed in
// fp32.
struct MatmulOp {
  Tensor left;
  bool transposes_left = false;
  Tensor right;
  Tensor output;  // T or fp32
  bool accumulate = false;
  float scale = 1;
  bool transposes_right = false;
  // What follows, if anything.
  std::optional<ActivateOp> activation;  // backward, with the output as its `activated`
  Squares squares;                       // of the output, which is dense and fp32
};

// LoRA's products with one wide matrix, which is read once. Either pair of tensors may be empty.
//   reduced = scale * dropout(wide) * factor
//   sums (+)= scale * dropout(wide)^T * narrow
struct LowRankProductsOp {
  Tensor wide;  // T [rows, width]
  Dropout dropout;
  float scale = 1;
  bool is_transposed = false;  // `factor` and `sums` are [rank, width], as LoRA's A is
  Tensor factor;               // T [width, rank]
  Tensor reduced;              // T [rows, rank]
  Tensor narrow;               // T [rows, rank]
  Tensor sums;                 // fp32 [width, rank]
  bool accumulate = false;
  Tensor scratch;  // T, room for `wide`
};

// output (+)= the sum over the terms of dropout(narrow * factor), each with a mask of its own.
struct SpreadOp {
  struct Term {
    Tensor narrow;  // T [rows, rank]
    Tensor factor;  // T [rank, width]
    Dropout dropout;
  };

  std::array<Term, 3> terms;
  int count = 0;
  Tensor output;  // T or fp32 [rows, width]
  bool accumulate = false;
  Tensor scratch;  // T, room for `output`
};

struct NormBackwardOp {
  Tensor input;  // fp32 or bf16 [rows, width]: what the norm read
  Norm norm;
  Tensor output_gradient;   // T or fp32
  Tensor input_gradient;    // fp32; it may be `output_gradient` itself
  bool accumulate = false;  // adds to `input_gradient`
  // Added to: fp32 [1, width], or empty where the norm has no such vector.
  Tensor weight_gradient;
  Tensor bias_gradient;
  // T [rows, width], or empty: gets `input_gradient` through this dropout, as a matmul takes it.
  Tensor narrow_gradient;
  Dropout dropout;
};

struct RotaryBackwardOp {
  RotaryOp forward;  // its `vectors` hold the output's gradient, which becomes the input's
  // Only with norms: the vectors as the forward read them, and the gradients to add to, fp32 [1, head size].
  Tensor input;
  Tensor query_norm_gradient;
  Tensor key_norm_gradient;
};

// Backward differentiates the sum, over the labels, of
// -weight * ((1 - smoothing) * the label's log-probability + smoothing * the mean log-probability of the vocabulary).
struct LabelWeight {
  float weight = 0;
  float smoothing = 0;
};

// Replaces the kept logits of one range of the vocabulary by that sum's gradient, for the logits as the temperature has
// divided them.
struct LogitGradientOp {
  LogitFold folded;  // with summaries of the whole vocabulary
  int64_t vocabulary = 0;
  Tensor weights;  // fp32 [rows, 2], a LabelWeight a row
  float cap = 0;   // if the logits went through `cap`, the gradient is that of its input
};

// One step of Adam on dense matrices of one shape, as torch.optim.Adam and AdamW take it.
struct AdamOp {
  Tensor weights;       // T
  Tensor master_parts;  // what completes each weight to its fp32 master; see core/master_weight.h
  Tensor gradient;      // fp32, as are both moments
  Tensor first_moment;
  Tensor second_moment;

  float gradient_scale = 1;
  float rate = 0;
  float beta1 = 0;
  float beta2 = 0;
  float beta1_complement = 0;  // 1 - beta, rounded from fp64
  float beta2_complement = 0;
  float epsilon = 0;
  float weight_decay = 0;
  bool decoupled = true;        // decay shrinks the weight, and does not join the gradient
  float first_correction = 1;   // 1 - beta1^step
  float second_correction = 1;  // 1 - beta2^step
};

}  // namespace partita
