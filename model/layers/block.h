#pragma once

#include <variant>
#include <vector>

#include "model/layers/attention.h"
#include "model/layers/experts.h"
#include "model/layers/mlp.h"

namespace partita {

// A transformer block: sublayers that each update the residual stream. Its matrices are one unit, leased for the
// length of forward or backward.
class Block {
  using Branch = std::variant<SelfAttention, CrossAttention, Mlp, Experts>;

 public:
  // Norms' outputs are cheap, so backward computes them again.
  struct SavedSublayer {
    Tensor norm_input;
    Tensor branch_input;  // T, if the norm comes after the branch
    Tensor result;        // as its norm reads it, if it has one
    std::vector<std::variant<SelfAttention::Saved, CrossAttention::Saved, Mlp::Saved, Experts::Saved>> branches;
  };

  struct Saved {
    // fp32, only with gradient checkpointing. Blocks then share their sublayers' tensors, which backward fills again.
    std::optional<Tensor> input;
    std::vector<SavedSublayer> sublayers;
  };

  Block(const BlockSpec& spec, StackScope& stack);
  std::vector<SavedSublayer> take_saved(TapeScope& tape, int64_t hidden) const;

  // Updates `residual` in place. A block whose norms come after its branches reads, and leaves, a T copy of it in the
  // scratch's `normed`.
  void forward(const StackContext& stack, const Tensor& residual, const Saved* saved) const;
  // Turns the gradient of the block's output into that of its input.
  void backward(const StackContext& stack, const Tensor& gradient, const Saved& saved) const;
  // In place of either, in a pass that drops the block. The lease keeps the trace stable.
  void skip(const Pass& pass, bool is_backward) const;

  // Whether the two save tensors of the same shapes.
  bool is_shaped_as(const Block& other) const;
  bool reads_normed() const { return sublayers_.front().place == NormPlace::after; }
  // Null if it has none.
  const CrossAttention* cross_attention() const;

 private:
  struct Sublayer {
    NormPlace place;
    NormLayer result_norm;
    std::vector<NormLayer> norms;
    std::vector<Branch> branches;
    std::vector<Dropout> dropouts;  // of each branch's result

    size_t kind() const { return branches.front().index(); }
    void forward(BranchCall call, const SavedSublayer* saved) const;
    void backward(BranchCall call, const SavedSublayer& saved) const;
    // Sets the call's input and dropout to those of one branch.
    void select_branch(size_t branch, const SavedSublayer* saved, BranchCall& call) const;
  };

  void run_sublayers(const BranchCall& call, const Saved* saved) const;

  std::string name_;
  UnitId unit_;
  std::vector<Sublayer> sublayers_;
};

}  // namespace partita
