#pragma once

#include "kernels/kernels.h"
#include "kernels/training_kernels.h"
#include "launcher/commands/plan/cluster.h"

namespace partita {

// Kernels that compute nothing. Each takes a launch, its memory traffic and its arithmetic, which overlap on a GPU.
class KernelClock final : public Kernels, public TrainingKernels, private ExpertKernels {
 public:
  KernelClock(VirtualStream& stream, const Processor& processor) : stream_(stream), processor_(processor) {}

  ExpertKernels& experts() override { return *this; }
  int64_t attention_blocks(const Heads& heads) const override {
    return processor_.attention_columns / std::max(heads.size, 64);
  }

 private:
  void spend(int64_t bytes, double operations = 0, double launches = 1);
  void spend_on_matmul(std::initializer_list<Tensor> tensors, int64_t outputs, int64_t depth);
  void spend_on(std::initializer_list<Tensor> tensors, double operations = 0, double launches = 1);

  bool fuses_rotary(const Tensor& weight, const LinearOp& op) const override;
  bool run_fused_linear(const Tensor& weight, const LinearOp& op) override;
  void run_linear(const Tensor& weight, const LinearOp& op) override;
  void run_embed(const Tensor& /*table*/, const EmbedOp& op) override { spend_on({op.output}); }
  void run_join(const JoinOp& op) override { spend_on({op.parts.values, op.output}); }
  void run_pick(const PickOp& op) override { spend_on({op.embed.output, op.embed.output}); }
  void run_normalize(const NormOp& op) override { spend_on({op.input, op.output, op.kept_input}); }
  void run_rotate(const RotaryOp& op) override { spend_on({op.vectors, op.vectors, op.kept_input}); }
  void run_copy(const Tensor& source, const Tensor& target) override { spend_on({source, target}); }
  void run_attend(const AttentionOp& op) override;
  void run_attend_backward(const AttentionBackwardOp& op) override;
  bool run_fused_turn(const RotaryOp& turn, const CachedAttentionOp& op) override;
  void run_attend_cached(const CachedAttentionOp& op) override;
  void run_gather(const GatherOp& op) override { spend_on({op.source, op.target}); }
  void run_store(const StoreOp& op) override { spend_on({op.source, op.source}); }
  void run_copy_words(std::span<const WordCopy> /*copies*/) override { spend(0); }
  void run_cap(const Tensor& logits, float /*limit*/) override { spend_on({logits, logits}); }
  bool run_fused_lm_head(const Tensor& weight, const LmHeadOp& op) override;
  void run_fold_logits(const Tensor& logits, const LogitFold& fold) override { spend_on({logits, fold.kept}); }
  void run_search(const SearchOp& op) override;

  void run_clear(const Tensor& target) override { spend_on({target}); }
  void run_dropout(const DropoutOp& op) override {
    spend_on({op.input, op.output, op.accumulate ? op.output : Tensor()});
  }
  void run_matmul(const MatmulOp& op) override;
  bool run_fused_matmul(const MatmulOp& op) override;
  bool run_fused_low_rank_products(const LowRankProductsOp& op) override;
  bool run_fused_spread(const SpreadOp& op) override;
  void run_sum_rows(const Tensor& input, const Tensor& /*sums*/) override { spend_on({input}); }
  void run_activate(const ActivateOp& op) override { spend_on({op.gate_up, op.activated}); }
  void run_activate_backward(const ActivateOp& op) override {
    spend_on({op.gate_up, op.gate_up, op.activated, op.activated});
  }
  void run_normalize_backward(const NormBackwardOp& op) override {
    spend_on({op.input, op.output_gradient, op.input_gradient, op.narrow_gradient,
              op.accumulate ? op.input_gradient : Tensor()});
  }
  void run_rotate_backward(const RotaryBackwardOp& op) override { run_rotate(op.forward); }
  void run_embed_backward(const Tensor& /*table_gradient*/, const EmbedBackwardOp& op) override {
    spend_on({op.output_gradient, op.output_gradient});
  }
  void run_logit_gradient(const LogitGradientOp& op) override { spend_on({op.folded.kept, op.folded.kept}); }
  void run_add_squares(const Tensor& input, float /*scale*/, const Tensor& /*sums*/) override { spend_on({input}); }
  void run_adam(const AdamOp& op) override;

  bool run_fused_linear(const Tensor& stack, const ExpertLinearOp& op) override;
  void run_linear(const Tensor& stack, const ExpertLinearOp& op) override;
  void run_route(const RouteOp& op) override { spend_on({op.logits, op.logits}); }
  void run_sort(const ExpertChoices& choices) override;
  void run_mix(const MixOp& op) override { spend_on({op.results, op.shared_results, op.output, op.output}); }
  void run_join(const ExpertJoinOp& op) override { spend_on({op.output, op.output, op.output}); }
  void run_clamped_swiglu(const ClampedSwigluOp& op) override { spend_on({op.gate_up, op.activated}); }
  void run_count_loads(const ExpertLoadsOp& op) override { spend_on({op.route.logits}); }
  void run_mix_backward(const MixBackwardOp& op) override { spend_on({op.forward.results, op.forward.results}); }
  void run_route_backward(const RouteBackwardOp& op) override { spend_on({op.forward.logits, op.logit_gradient}); }
  void run_add_gradient(const ExpertGradientOp& op) override;
  void run_sum_rows(const ExpertChoices& /*choices*/, const Tensor& input, const Tensor& /*sums*/) override {
    spend_on({input});
  }

  VirtualStream& stream_;
  Processor processor_;
};

}  // namespace partita
