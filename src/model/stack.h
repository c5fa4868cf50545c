#pragma once

#include <variant>
#include <vector>

#include "model/layers.h"

namespace partita {

// An encoder or a decoder: blocks of residual stages, each block one unit.
class Stack {
 public:
  Stack(const StackSpec& spec, const ModelSpec& model, TableBuilder& table);

  // Updates `residual` in place. `buckets` is the workspace's table for this stack.
  void forward(const Pass& pass, const Rows& rows, const Tensor& buckets, const Tensor& residual) const;
  void project_source(const Pass& pass) const;
  RmsNorm final_norm(const Pass& pass) const { return {pass.parameters.replicated(final_norm_), epsilon_}; }

 private:
  using Branch = std::variant<SelfAttention, CrossAttention, Mlp>;

  struct Stage {
    ParameterId norm;
    Branch branch;
  };

  struct Block {
    UnitId unit;
    std::vector<Stage> stages;
  };

  std::vector<Block> blocks_;
  ParameterId bias_table_;
  ParameterId final_norm_;
  float epsilon_;
  bool causal_;
};

}  // namespace partita
