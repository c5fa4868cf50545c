#pragma once

#include <variant>
#include <vector>

#include "model/layers.h"

namespace partita {

// Residual stages, leased as one unit.
class Block {
 public:
  Block(const BlockSpec& spec, int index, int64_t hidden, TableBuilder& table, DropoutSites& dropouts);

  // Updates `residual` in place. A block whose norms come after its branches reads, and leaves, a T copy of it in
  // the workspace's `normed`.
  void forward(const StackContext& stack, const Tensor& residual) const;
  // Turns the gradient of the block's output into that of its input.
  void backward(const StackContext& stack, const Tensor& gradient) const;
  void project_source(const Pass& pass) const;
  void project_source_backward(const Pass& pass) const;
  bool reads_normed() const { return stages_.front().place == NormPlace::after; }

 private:
  using Branch = std::variant<SelfAttention, CrossAttention, Mlp>;

  struct Stage {
    NormPlace place;
    std::vector<NormLayer> norms;
    std::vector<Branch> branches;
    std::vector<Dropout> dropouts;  // of each branch's result
  };

  // Where its input is kept, if backward will compute the block again.
  std::optional<Tensor> kept_input(const StackContext& stack) const;
  void run_stages(const BranchCall& call) const;
  static void forward(const Stage& stage, const StageRecord* record, BranchCall call);
  static void backward(const Stage& stage, const StageRecord& record, BranchCall call);
  // Points the call at one of the stage's branches.
  static void aim(BranchCall& call, const Stage& stage, const StageRecord* record, size_t branch);
  const CrossAttention* cross_attention() const;

  std::string name_;
  int index_;
  UnitId unit_;
  std::vector<Stage> stages_;
};

}  // namespace partita
