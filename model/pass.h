#pragma once

#include <functional>
#include <string>

#include "core/gradient_sink.h"
#include "kernels/kernels.h"
#include "kernels/training_kernels.h"
#include "model/batch.h"
#include "model/checkpoint_pager.h"
#include "model/kv_cache.h"
#include "model/scratch.h"

namespace partita {

// What forward and backward use in training, beside the rest of a Pass.
struct TrainingPass {
  TrainingKernels& kernels;
  const BackwardScratch& scratch;
  GradientSink* gradients = nullptr;  // only in backward
  bool has_dropout = true;
  uint64_t layer_stream = 0;         // as the MicroBatch's
  CheckpointPager* pager = nullptr;  // only if the tape offloads

  Tensor narrow_room(const Tensor& gradient) const { return scratch.output.reshaped(gradient.rows, gradient.cols); }
  // An fp32 gradient as a matmul takes it: in T, and through the dropout that followed the matmul.
  Tensor for_matmul(const Tensor& gradient, const Dropout& dropout = {}) const {
    kernels.dropout({gradient, dropout, narrow_room(gradient)});
    return narrow_room(gradient);
  }
  // Adds output_gradient^T * input to the gradient of a matrix, unless that is frozen. `is_last` says that this use of
  // the matrix has no more rows.
  void add_weight_gradient(ParameterId weight, const Tensor& output_gradient, const Tensor& input, bool is_last) const {
    if (input.empty()) return;
    const auto [sums, has_values, squares] = gradients->open_matrix(weight, /*can_square=*/is_last);
    if (sums.empty()) return;
    kernels.matmul({.left = output_gradient,
                    .transposes_left = true,
                    .right = input,
                    .output = sums,
                    .accumulate = has_values,
                    .squares = squares});
  }
};

// Gets each block's name and its fp32 output.
using BlockObserver = std::function<void(const std::string&, const Tensor&)>;

// All that one run through the model reads and writes. The engine makes one for each call of a Model's method.
struct Pass {
  ParameterSource& parameters;
  Kernels& kernels;
  const Batch& batch;
  const KvCache& cache;
  const Scratch& scratch;
  const TrainingPass* training = nullptr;
  BlockObserver observer;
  // Inside a layer that takes its tokens in chunks.
  int64_t first_row = 0;
  bool has_later_rows = false;

  bool has_dropout() const { return training != nullptr && training->has_dropout; }

  // A bias or a norm's weight: T [1, size], or empty.
  Tensor vector(std::optional<ParameterId> id) const { return id ? as_row(parameters.replicated(*id)) : Tensor(); }
  // Its gradient, in fp32.
  Tensor vector_gradient(std::optional<ParameterId> id) const {
    return id ? as_row(training->gradients->replicated(*id)) : Tensor();
  }

  static Tensor as_row(const Tensor& column) { return column.empty() ? Tensor() : column.reshaped(1, column.rows); }
};

}  // namespace partita
