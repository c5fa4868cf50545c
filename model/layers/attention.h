#pragma once

#include "model/layers/branch.h"
#include "model/layers/norm.h"

namespace partita {

struct SavedAttention {
  Tensor projected;               // T: the first matmul's result; in self-attention, after rotary positions
  Tensor attended;                // T [tokens, heads.width()]
  Tensor log_sums;                // fp32 [tokens, heads.count]
  bool is_in_checkpoint = false;  // the last two are, so a replay does not attend again
};

class SelfAttention {
 public:
  struct Saved : SavedAttention {
    Tensor before_norms;  // queries and keys as their norms read them, if they have norms
  };

  SelfAttention(const SelfAttentionSpec& spec, const WeightScope& weights, StackScope& stack);
  Saved take_saved(TapeScope& tape) const;
  void forward(const BranchCall& call, const Saved* saved) const;
  void backward(const BranchBackward& call, const Saved& saved) const;

 private:
  // Views of queries beside keys beside values, or of their gradients.
  struct Projected {
    Tensor all, queries, queries_and_keys, keys_and_values;
  };

  int64_t projected_width() const { return heads_.width() + 2 * heads_.key_width(); }
  Projected split(const Tensor& memory, int64_t rows) const;
  RotaryOp rotation(const StackContext& stack, const Projected& projected) const;
  // Calls `use(norm, first, count)` for the columns of the queries, and of the keys, if each have one norm in all.
  void for_each_wide_norm(const std::function<void(const NormLayer&, int64_t, int64_t)>& use) const;
  AttentionOp attention(const BranchCall& call, const Saved* saved, const Projected& projected) const;
  // If rows share their prompts, copies the keys and values for each row, and has `op` read those.
  static AttentionOp with_whole_rows(const StackContext& stack, const Projected& projected, AttentionOp op);

  Heads heads_;
  Linear query_key_value_;
  Linear output_;
  NormLayer query_norm_;
  NormLayer key_norm_;
  bool norms_each_head_;
  std::optional<RotaryPositions> rotary_;
  int64_t first_frequency_ = 0;
  std::optional<ParameterId> sinks_;
  Dropout dropout_;
  int cache_layer_ = -1;  // none in an encoder
};

class CrossAttention {
 public:
  using Saved = SavedAttention;

  CrossAttention(const CrossAttentionSpec& spec, const WeightScope& weights, StackScope& stack);
  Saved take_saved(TapeScope& tape) const;
  // Projects the encoder's output into this layer's keys and values, in the KV cache.
  void prefill(const Pass& pass) const;
  // After every layer's `backward`. Adds to the gradient of the encoder's output, unless the block was skipped.
  void prefill_backward(const Pass& pass, bool was_skipped) const;
  void forward(const BranchCall& call, const Saved* saved) const;
  void backward(const BranchBackward& call, const Saved& saved) const;

 private:
  AttentionOp attention(const BranchCall& call, const Saved* saved) const;
  Tensor memory(const Pass& pass) const;
  Tensor memory_gradient(const Pass& pass) const;

  Heads heads_;
  Linear query_;
  Linear output_;
  UnitId key_value_unit_;  // apart from the block's, since a decode step does not need it
  Linear key_value_;
  Dropout dropout_;
  int cache_layer_;
};

}  // namespace partita
