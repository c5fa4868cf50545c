#pragma once

#include <functional>
#include <string>

#include "core/gradient_sink.h"
#include "kernels/kernels.h"
#include "kernels/training_kernels.h"
#include "model/batch.h"
#include "model/kv_cache.h"
#include "model/scratch.h"

namespace partita {

// What forward and backward use in training, beside the rest of a Pass.
struct TrainingPass {
  TrainingKernels& kernels;
  const BackwardScratch& scratch;
  GradientSink* gradients = nullptr;  // only in backward
  bool has_dropout = true;
  uint64_t layer_stream = 0;  // as the MicroBatch's

  // An fp32 gradient as a matmul takes it: in T, and through the dropout that followed the matmul.
  Tensor for_matmul(const Tensor& gradient, const Dropout& dropout = {}) const {
    const Tensor result = scratch.output.reshaped(gradient.rows, gradient.cols);
    kernels.dropout({gradient, dropout, result});
    return result;
  }
  // Adds scale * output_gradient^T * input to the gradient of a matrix, unless that is frozen.
  void add_weight_gradient(ParameterId weight, const Tensor& output_gradient, const Tensor& input,
                           float scale = 1) const {
    if (input.empty()) return;
    const auto [sums, has_values] = gradients->open_matrix(weight);
    if (!sums.empty()) kernels.matmul({output_gradient, /*transposes_left=*/true, input, sums, has_values, scale});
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
