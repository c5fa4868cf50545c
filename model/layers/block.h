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
  struct SavedSublayer {
    Tensor norm_input;
    std::vector<Tensor> branch_inputs;  // T, one for each norm
    Tensor result;                      // as its norm reads it, if it has one
    std::vector<std::variant<SelfAttention::Saved, CrossAttention::Saved, Mlp::Saved, Experts::Saved>> branches;
  };

  struct Saved {
    // The tensors that last from forward until the replay, with the input first.
    std::vector<Tensor*> checkpoint();

    std::vector<SavedSublayer> sublayers;
    // fp32, if the block is recomputed. But for its checkpoint, its sublayers then have a later block's tensors.
    std::optional<Tensor> input;
    Paging paging;
  };

  Block(const BlockSpec& spec, StackScope& stack);
  Saved take_saved(TapeScope& tape, int64_t hidden) const;
  // For a recomputed block that is shaped as the `lender`'s.
  static Saved take_checkpoint(Arena& arena, const Saved& lender, bool with_attention);

  // Updates `residual` in place. A block whose norms come after its branches reads, and leaves, a T copy of it in the
  // scratch's `normed`.
  void forward(const StackContext& stack, const Tensor& residual, const Saved* saved) const;
  // Turns the gradient of the block's output into that of its input. Its last norm may also narrow that for the matmul
  // of the `earlier` block, whose backward comes next. It returns whether it has, which is that one's `is_narrowed`.
  bool backward(const StackContext& stack, const Tensor& gradient, const Saved& saved, bool is_narrowed,
                const Block* earlier) const;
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
    // Whether the branches' results join the residual as they are, and nothing follows that.
    bool only_adds() const { return place != NormPlace::after && !result_norm.changes_values(); }
    void forward(BranchCall call, const SavedSublayer* saved) const;
    bool backward(BranchCall call, const SavedSublayer& saved, bool is_narrowed, const Sublayer* earlier) const;
    // Sets the call's input and dropout to those of one branch.
    void select_branch(size_t branch, const SavedSublayer* saved, BranchCall& call) const;
  };

  void run_sublayers(BranchCall call, const Saved* saved) const;

  std::string name_;
  UnitId unit_;
  std::vector<Sublayer> sublayers_;
};

}  // namespace partita
