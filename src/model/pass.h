#pragma once

#include <functional>
#include <string>

#include "core/gradient_sink.h"
#include "kernels/kernels.h"
#include "kernels/training_kernels.h"
#include "model/tape.h"

namespace partita {

// What a pass that trains has besides.
struct Training {
  TrainingKernels& kernels;
  GradientSink& gradients;
  const Tape& tape;
  // The loss is loss_scale times the sum of the labels' smoothed cross-entropies.
  float loss_scale = 1;
  float label_smoothing = 0;

  // An fp32 gradient as a product takes it: in T, and through the dropout that followed the product.
  Tensor narrowed(const Tensor& gradient, const Dropout& dropout = {}) const {
    const Tensor result = tape->product.reshaped(gradient.rows, gradient.cols);
    kernels.drop({gradient, dropout, result});
    return result;
  }
};

// What any part of a model runs on.
struct Pass {
  ParameterSource& parameters;
  Kernels& kernels;
  const Workspace& workspace;
  // If set, it gets each block's name and output.
  std::function<void(const std::string&, const Tensor&)> observer;
  const Training* training = nullptr;

  // T [1, size], or empty.
  Tensor vector(std::optional<ParameterId> id) const { return id ? as_row(parameters.replicated(*id)) : Tensor(); }
  // The same, in fp32.
  Tensor vector_gradient(std::optional<ParameterId> id) const {
    return id ? as_row(training->gradients.replicated(*id)) : Tensor();
  }

  static Tensor as_row(const Tensor& column) { return column.empty() ? Tensor() : column.reshaped(1, column.rows); }
};

// The rows of a residual stream.
struct Rows {
  enum class Kind {
    whole,   // whole sequences
    prompt,  // the same, whose keys and values are kept for decode steps
    step,    // each row's next position; a sequence is then the rows of one source
  };

  Kind kind;
  PackedTokens tokens;
};

}  // namespace partita
