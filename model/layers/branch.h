#pragma once

#include "model/layers/linear.h"

// A branch is a layer that reads the residual stream and adds its result to it: attention, an MLP, or experts. Each has
//   Saved                  the activations that backward needs, as tensors on a tape
//   take_saved(scope)      room for those
//   forward(call, saved)   where `saved` is null outside training
//   backward(call, saved)
namespace partita {

// The tokens that go through a stack.
struct StackInput {
  enum class Kind {
    whole,  // whole sequences, whose self-attention has no use for the KV cache
    step,   // the batch's step, which has no `sequences`
  };

  Kind kind;
  PackedTokens tokens;
};

// What a stack's layers share during one pass.
struct StackContext {
  const Pass& pass;
  const StackInput& input;
  bool causal = false;
  PositionBias bias;
  Tensor dropout_keys;   // in training: int32 [tokens, 1]
  Tensor bias_gradient;  // in backward

  Dropout bind(Dropout dropout) const {
    if (!pass.has_dropout()) return {};
    dropout.keys = dropout_keys;
    return dropout;
  }
};

// What a forward in training leaves on the tape.
enum class Keeping {
  all,
  checkpoint,  // only that need last, since a replay will follow
  replay,      // all that the checkpoint lacks, just before backward
};

// One use of a branch: residual += dropout(branch(norm(input))).
struct BranchCall {
  const StackContext& stack;
  const Lease& lease;        // of the block
  Tensor input;              // fp32 with a norm, and otherwise T
  std::optional<Norm> norm;  // fused into the first matmul; never in training
  Tensor residual;           // fp32 [tokens, hidden]
  Dropout dropout;
  bool replaces = false;  // the result takes the place of `residual`, which may then be T, and has no dropout
  Keeping keeping = Keeping::all;
  bool needs_result = true;  // false at the end of a replay

  // Calls `body(chunk)` for each chunk of whole sequences' tokens, with a call of its own. A step is one chunk, since
  // ranks that decode in place must run the same matmuls.
  void for_each_chunk(const std::function<void(const BranchCall&)>& body) const;
  // The branch's first matmul, which reads `input`. `op` says where the result goes.
  void project_input(const Linear& linear, LinearOp op) const;
  // Its last matmul, which multiplies `mixed` and adds the result to `residual`.
  void project_output(const Linear& linear, const Tensor& mixed) const;
};

struct BranchBackward {
  const BranchCall& forward;  // as it ran, except that its residual is the residual's gradient
  Tensor input_gradient;
  bool accumulate = false;
  bool is_narrowed = false;  // the backward scratch's `output` already holds the next

  // The gradient of the last matmul's result: T [tokens, hidden].
  Tensor output_gradient() const {
    const TrainingPass& training = *forward.stack.pass.training;
    return is_narrowed ? training.narrow_room(forward.residual)
                       : training.for_matmul(forward.residual, forward.dropout);
  }
  // Through the first matmul, from the gradient of its result.
  void project_input(const Linear& linear, const Tensor& projected_gradient) const {
    linear.backward(forward.stack.pass, forward.lease, forward.input, {projected_gradient, input_gradient, accumulate});
  }
};

}  // namespace partita
