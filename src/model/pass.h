#pragma once

#include <functional>
#include <string>

#include "core/parameters.h"
#include "kernels/kernels.h"
#include "model/workspace.h"

namespace partita {

// What any part of a model runs on.
struct Pass {
  ParameterSource& parameters;
  Kernels& kernels;
  const Workspace& workspace;
  // If set, it gets each block's name and output.
  std::function<void(const std::string&, const Tensor&)> observer;

  // T [1, size], or empty.
  Tensor vector(std::optional<ParameterId> id) const {
    const Tensor column = id ? parameters.replicated(*id) : Tensor();
    return column.empty() ? Tensor() : column.reshaped(1, column.rows);
  }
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
