#include <algorithm>

#include "kernels/cuda/expert_launchers.h"

namespace partita::cuda {
namespace {

class CudaExpertKernels final : public ExpertKernels {
 public:
  explicit CudaExpertKernels(Queue& queue) : queue_(queue) {}

 private:
  // So few are multiplied pair by pair. They are sorted only for an operation that needs it, which in decoding none
  // does.
  static bool are_few(const ExpertChoices& choices) { return choices.experts.rows <= std::min(choices.count, 32); }
  Queue& with_sorted(const ExpertChoices& choices) {
    if (are_few(choices)) sort_choices(queue_, choices);
    return queue_;
  }

  void run_sort(const ExpertChoices& choices) override {
    if (!are_few(choices)) sort_choices(queue_, choices);
  }
  bool run_fused_linear(const Tensor& stack, const ExpertLinearOp& op) override {
    return are_few(op.choices) && groups_on_tensor_cores(queue_.gpu, stack) && try_few_pairs_linear(queue_, stack, op);
  }
  void run_linear(const Tensor& stack, const ExpertLinearOp& op) override {
    grouped_linear(with_sorted(op.choices), stack, op);
  }
  void run_add_gradient(const ExpertGradientOp& op) override { grouped_gradient(with_sorted(op.choices), op); }
  void run_sum_rows(const ExpertChoices& choices, const Tensor& input, const Tensor& sums) override {
    cuda::sum_rows(with_sorted(choices), choices, input, sums);
  }
  void run_count_loads(const ExpertLoadsOp& op) override { cuda::count_loads(with_sorted(op.route.choices), op); }
  void run_route(const RouteOp& op) override { cuda::route(queue_, op); }
  void run_mix(const MixOp& op) override { cuda::mix(queue_, op); }
  void run_join(const ExpertJoinOp& op) override { cuda::join(queue_, op); }
  void run_clamped_swiglu(const ClampedSwigluOp& op) override { cuda::clamped_swiglu(queue_, op); }
  void run_mix_backward(const MixBackwardOp& op) override { cuda::mix_backward(queue_, op); }
  void run_route_backward(const RouteBackwardOp& op) override { cuda::route_backward(queue_, op); }

  Queue& queue_;
};

}  // namespace

std::unique_ptr<ExpertKernels> make_expert_kernels(Queue& queue) { return std::make_unique<CudaExpertKernels>(queue); }

}  // namespace partita::cuda
