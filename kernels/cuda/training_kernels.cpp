#include "kernels/cuda/training_kernels.h"

#include <set>

#include "core/error.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/training_launchers.h"

namespace partita {
namespace {

class CudaTrainingKernels final : public TrainingKernels {
 public:
  explicit CudaTrainingKernels(cuda::CudaDevice& device)
      : queue_(device.compute().queue()), matmul_(device), scratch_{queue_.gpu.multiprocessors} {
    scratch_memory_ = device.allocate(scratch_.most_rows(1) * size_of(DType::f32));
    scratch_.values = reinterpret_cast<float*>(scratch_memory_.get());
  }

 private:
  bool run_fused_matmul(const MatmulOp& op) override {
    return cuda::try_matmul_with_activation(queue_, op) || cuda::try_matmul_with_squares(queue_, op);
  }
  bool run_fused_low_rank_products(const LowRankProductsOp& op) override {
    return cuda::try_low_rank_products(queue_, op);
  }
  bool run_fused_spread(const SpreadOp& op) override { return cuda::try_spread(queue_, op); }
  void run_clear(const Tensor& target) override {
    cuda::check(cudaMemsetAsync(target.data, 0, target.bytes(), queue_.stream), "zero a buffer");
    queue_.follows_kernel = false;
  }
  void run_dropout(const DropoutOp& op) override { cuda::dropout(queue_, op); }
  void run_matmul(const MatmulOp& op) override { matmul_.run(queue_, op); }
  void run_sum_rows(const Tensor& input, const Tensor& sums) override { cuda::sum_rows(queue_, input, sums, scratch_); }
  void run_activate_backward(const ActivateOp& op) override { cuda::activate_backward(queue_, op); }
  void run_normalize_backward(const NormBackwardOp& op) override {
    if (op.input.cols > cuda::kWidestNorm) {
      throw InputError("the hidden size is {}, and a GPU trains at most {}; pass --device cpu", op.input.cols,
                       cuda::kWidestNorm);
    }
    cuda::normalize_backward(queue_, op, scratch_);
  }
  void run_rotate_backward(const RotaryBackwardOp& op) override { cuda::rotate_backward(queue_, op, scratch_); }
  void run_embed_backward(const Tensor& table_gradient, const EmbedBackwardOp& op) override {
    cuda::embed_backward(queue_, table_gradient, op);
  }
  void run_logit_gradient(const LogitGradientOp& op) override { cuda::logit_gradient(queue_, op); }
  void run_add_squares(const Tensor& input, float scale, const Tensor& partial_sums) override {
    cuda::add_squares(queue_, input, scale, partial_sums);
  }
  void run_adam(const AdamOp& op) override {
    const bool overlaps = queue_.follows_kernel && queue_.has_written_weights && !stepped_.contains(op.weights.data);
    if (!overlaps) stepped_.clear();
    stepped_.insert(op.weights.data);
    cuda::adam(queue_, op, overlaps);
  }

  cuda::Queue& queue_;
  cuda::Matmul matmul_;
  cuda::BlockSums scratch_;
  Buffer scratch_memory_;
  std::set<const std::byte*> stepped_;  // the weights of Adam's kernels that may be running together
};

}  // namespace

std::unique_ptr<TrainingKernels> make_cuda_training_kernels(Device& device) {
  return std::make_unique<CudaTrainingKernels>(dynamic_cast<cuda::CudaDevice&>(device));
}

}  // namespace partita
