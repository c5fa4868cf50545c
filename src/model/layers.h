#pragma once

#include "model/weights.h"

// The branches of a block.
namespace partita {

// What a stack's self-attention layers share.
struct StackContext {
  const Pass& pass;
  const Rows& rows;
  bool causal = false;
  PositionBias bias;
  std::optional<RotaryOp> rotary;  // less what each layer knows
};

// A branch reads norm(input), or without a norm a T input, and adds its result to `residual`.
struct BranchCall {
  const StackContext& stack;
  const Lease& lease;
  int block = 0;
  Tensor input;
  std::optional<Norm> norm;
  Tensor residual;
};

class SelfAttention {
 public:
  SelfAttention(const SelfAttentionSpec& spec, const Scope& scope, int64_t hidden);
  void forward(const BranchCall& call) const;

 private:
  Heads heads_;
  Linear query_key_value_;
  Linear output_;
  NormLayer query_norm_;
  NormLayer key_norm_;
};

class CrossAttention {
 public:
  CrossAttention(const CrossAttentionSpec& spec, const Scope& scope, int64_t hidden);
  // Fills this block's source cache from the encoder's output.
  void project_source(const Pass& pass, int block) const;
  void forward(const BranchCall& call) const;

 private:
  Heads heads_;
  Linear query_;
  Linear output_;
  UnitId source_unit_;  // apart from the block's, since a decode step does not need it
  Linear key_value_;
};

class Mlp {
 public:
  Mlp(const MlpSpec& spec, const Scope& scope, int64_t hidden);
  void forward(const BranchCall& call) const;

 private:
  int64_t width_;
  Activation activation_;
  bool gated_;
  Linear up_;
  Linear down_;
};

}  // namespace partita
