#pragma once

#include <span>

#include "core/weight_ops.h"
#include "kernels/expert_kernels.h"
#include "kernels/ops.h"
#include "kernels/search/search_op.h"

namespace partita {

// Coarse operations, enqueued on a device's compute stream. An operation on no rows does nothing, which lets
// an empty batch run the real model code. A token's result never depends on the other tokens of an operation, on their
// number, or on the threads.
class Kernels {
 public:
  virtual ~Kernels() = default;

  void linear(const Tensor& weight, const LinearOp& op);
  void expert_linear(const Tensor& stack, const ExpertLinearOp& op);
  void lm_head(const Tensor& weight, const LmHeadOp& op);
  virtual ExpertKernels& experts() = 0;
  void embed(const Tensor& table, const EmbedOp& op) {
    if (!op.output.empty()) run_embed(table, op);
  }
  void join(const JoinOp& op) {
    if (!op.output.empty()) run_join(op);
  }
  void pick(const PickOp& op) {
    if (!op.embed.output.empty()) run_pick(op);
  }
  void normalize(const NormOp& op) {
    if (!op.output.empty()) run_normalize(op);
  }
  void activate(const ActivateOp& op) {
    if (!op.activated.empty()) run_activate(op);
  }
  void rotate(const RotaryOp& op) {
    if (!op.vectors.empty()) run_rotate(op);
  }
  void copy(const Tensor& source, const Tensor& target) {
    if (!source.empty()) run_copy(source, target);
  }
  void attend(const AttentionOp& op) {
    if (!op.output.empty()) run_attend(op);
  }
  // Keys get their zeros even if there is no query at all.
  void attend_backward(const AttentionBackwardOp& op) {
    if (!op.memory_gradient.keys.empty()) run_attend_backward(op);
  }
  void attend_cached(const CachedAttentionOp& op) {
    if (!op.output.empty()) run_attend_cached(op);
  }
  // As `rotate` and then `attend_cached`, whose queries and fresh keys are the turn's vectors. Those are then
  // undefined.
  void turn_and_attend(const RotaryOp& turn, const CachedAttentionOp& op) {
    if (op.output.empty() || run_fused_turn(turn, op)) return;
    rotate(turn);
    attend_cached(op);
  }
  void store(const StoreOp& op) {
    if (!op.source.empty()) run_store(op);
  }
  void gather(const GatherOp& op) {
    if (!op.target.empty()) run_gather(op);
  }
  // In any order. The list is in pinned host memory, and must stay as it is until the copies are done.
  void copy_words(std::span<const WordCopy> copies) {
    if (!copies.empty()) run_copy_words(copies);
  }
  // Each of the fp32 `logits` x becomes limit * tanh(x / limit), unless the limit is 0.
  void cap(const Tensor& logits, float limit) {
    if (!logits.empty() && limit > 0) run_cap(logits, limit);
  }
  // `logits` is fp32 [rows, range].
  void fold_logits(const Tensor& logits, const LogitFold& fold) {
    if (!logits.empty()) run_fold_logits(logits, fold);
  }
  void search(const SearchOp& op) {
    if (op.search_count > 0) run_search(op);
  }

  // The blocks of attention that run at once. It is 0 if the back end takes items of any size, and none in parts.
  virtual int64_t attention_blocks(const Heads& /*heads*/) const { return 0; }

 private:
  // The matmul by itself, and then its activation or its dropout.
  void finish_apart(const Tensor& weight, const LinearOp& op);
  // In bands of rows: the matmul into the scratch, and then a join.
  void add_low_rank_apart(const Tensor& weight, const LinearOp& op);

  // If so, `run_fused_linear` does the operation once it has no norm. Otherwise that never gets its `rotary`.
  virtual bool fuses_rotary(const Tensor& /*weight*/, const LinearOp& /*op*/) const { return false; }
  // The whole operation in one kernel, if the back end has one for this shape.
  virtual bool run_fused_linear(const Tensor& /*weight*/, const LinearOp& /*op*/) { return false; }
  // An operation with no norm, no activation, no dropout and no low-rank terms.
  virtual void run_linear(const Tensor& weight, const LinearOp& op) = 0;
  virtual void run_activate(const ActivateOp& op) = 0;
  virtual void run_dropout(const DropoutOp& op) = 0;
  virtual void run_embed(const Tensor& table, const EmbedOp& op) = 0;
  virtual void run_join(const JoinOp& op) = 0;
  virtual void run_pick(const PickOp& op) = 0;
  virtual void run_normalize(const NormOp& op) = 0;
  virtual void run_rotate(const RotaryOp& op) = 0;
  virtual void run_copy(const Tensor& source, const Tensor& target) = 0;
  virtual void run_attend(const AttentionOp& op) = 0;
  virtual void run_attend_backward(const AttentionBackwardOp& op) = 0;
  virtual bool run_fused_turn(const RotaryOp& /*turn*/, const CachedAttentionOp& /*op*/) { return false; }
  virtual void run_attend_cached(const CachedAttentionOp& op) = 0;
  virtual void run_store(const StoreOp& op) = 0;
  virtual void run_gather(const GatherOp& op) = 0;
  virtual void run_copy_words(std::span<const WordCopy> copies) = 0;
  virtual void run_cap(const Tensor& logits, float limit) = 0;
  virtual bool run_fused_lm_head(const Tensor& /*weight*/, const LmHeadOp& /*op*/) { return false; }
  virtual void run_fold_logits(const Tensor& logits, const LogitFold& fold) = 0;
  virtual void run_search(const SearchOp& op) = 0;
};

}  // namespace partita
