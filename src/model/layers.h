#pragma once

#include "model/weights.h"

// The branches of a block.
namespace partita {

// What a stack's layers share.
struct StackContext {
  const Pass& pass;
  const Rows& rows;
  bool causal = false;
  PositionBias bias;
  std::optional<RotaryOp> rotary;  // less what each layer knows
  // In training.
  const StackRecord* record = nullptr;
  Tensor bias_gradient;

  Dropout bind(Dropout dropout) const {
    if (record == nullptr) return {};
    dropout.keys = record->dropout_keys.slice_rows(0, rows.tokens.ids.rows);
    return dropout;
  }
};

// A branch reads norm(input), or without a norm a T input, and adds its result to `residual`.
struct BranchCall {
  const StackContext& stack;
  const Lease& lease;
  int block = 0;
  Tensor input;
  std::optional<Norm> norm;
  Tensor residual;
  // In training, where there is no norm.
  const BranchRecord* record = nullptr;
  Dropout dropout;  // of the result
};

// `forward` is the call that ran, except that its residual is the residual's gradient.
struct BranchBackward {
  const BranchCall& forward;
  Tensor input_gradient;
  bool accumulate = false;
};

// What a layer is built from, beside its spec.
struct LayerScope {
  const Scope& weights;
  int64_t hidden;
  DropoutSites& dropouts;
};

class SelfAttention {
 public:
  SelfAttention(const SelfAttentionSpec& spec, const LayerScope& scope);
  void forward(const BranchCall& call) const;
  void backward(const BranchBackward& call) const;

 private:
  // Views of queries beside keys beside values, or of their gradients.
  struct Projected {
    Tensor all, queries, queries_and_keys, keys_and_values;
  };

  Projected split(const Tensor& room, int64_t rows) const;
  RotaryOp rotation(const StackContext& stack, const Projected& projected) const;
  AttentionOp attention(const BranchCall& call, const Projected& projected) const;

  Heads heads_;
  Linear query_key_value_;
  Linear output_;
  NormLayer query_norm_;
  NormLayer key_norm_;
  Dropout dropout_;
};

class CrossAttention {
 public:
  CrossAttention(const CrossAttentionSpec& spec, const LayerScope& scope);
  // Fills this block's source cache from the encoder's output.
  void project_source(const Pass& pass, int block) const;
  // After `backward`. Adds to the gradient of the encoder's output.
  void project_source_backward(const Pass& pass, int block) const;
  void forward(const BranchCall& call) const;
  void backward(const BranchBackward& call) const;

 private:
  AttentionOp attention(const BranchCall& call) const;

  Heads heads_;
  Linear query_;
  Linear output_;
  UnitId source_unit_;  // apart from the block's, since a decode step does not need it
  Linear key_value_;
  Dropout dropout_;
};

class Mlp {
 public:
  Mlp(const MlpSpec& spec, const LayerScope& scope);
  void forward(const BranchCall& call) const;
  void backward(const BranchBackward& call) const;

 private:
  ActivateOp activation(const BranchCall& call) const;

  int64_t width_;
  Activation activation_;
  bool gated_;
  Linear up_;
  Linear down_;
  Dropout dropout_;
};

}  // namespace partita
