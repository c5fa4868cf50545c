#pragma once

#include <variant>
#include <vector>

#include "model/layers.h"

namespace partita {

// Residual stages, leased as one unit.
class Block {
 public:
  Block(const BlockSpec& spec, int index, int64_t hidden, TableBuilder& table);

  // Updates `residual` in place. A block whose norms come after its branches reads, and leaves, a T copy of it in
  // the workspace's `normed`.
  void forward(const StackContext& stack, const Tensor& residual) const;
  void project_source(const Pass& pass) const;
  bool reads_normed() const { return stages_.front().place == NormPlace::after; }

 private:
  using Branch = std::variant<SelfAttention, CrossAttention, Mlp>;

  struct Stage {
    NormPlace place;
    std::vector<NormLayer> norms;
    std::vector<Branch> branches;
  };

  void forward(const Stage& stage, BranchCall call) const;

  std::string name_;
  int index_;
  UnitId unit_;
  std::vector<Stage> stages_;
};

}  // namespace partita
