#pragma once

#include <optional>

#include "core/tensor.h"

// The operations that read a sharded weight. T is the weight's type: fp32 or bf16.
namespace partita {

enum class Activation { none, relu, gelu, gelu_tanh, silu };

// x * weight * scale / sqrt(mean(x^2) + epsilon)
struct RmsNorm {
  Tensor weight;  // T [1, width]
  float epsilon = 0;
  float scale = 1;
};

// output (+)= activation(norm(input) * weight^T), for a weight of [n, k].
struct LinearOp {
  Tensor input;  // [rows, k]: fp32 with a norm, otherwise T
  std::optional<RmsNorm> norm;
  Tensor output;  // [rows, n], or [rows, n / 2] when gated: T or fp32, and T with an activation
  Activation activation = Activation::none;
  bool gated = false;       // activation(first half of the product) * second half
  bool accumulate = false;  // adds to an fp32 output
  Tensor norm_scratch;      // T, room for [rows, k]; needed with a norm
  Tensor product_scratch;   // T, room for [rows, n]; needed with an activation
};

// output[i] = table[ids[i] - first_id]. Rows whose id is outside this table are left as they are.
struct EmbedOp {
  Tensor ids;  // int32 [rows, 1]
  int64_t first_id = 0;
  Tensor output;  // fp32 [rows, width]
};

}  // namespace partita
