#include "kernels/cpu/training_kernels.h"

#include <algorithm>

#include "core/progress.h"
#include "kernels/cpu/backward.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/optimizer.h"
#include "kernels/cpu/rowwise.h"

namespace partita {
namespace {

class CpuTrainingKernels final : public TrainingKernels {
  void run_clear(const Tensor& target) override { std::fill_n(target.data, target.bytes(), std::byte{}); }
  void run_dropout(const DropoutOp& op) override { cpu::dropout(op); }
  void run_matmul(const MatmulOp& op) override {
    matmul_.run(op);
    note_progress();
  }
  void run_sum_rows(const Tensor& input, const Tensor& sums) override { cpu::sum_rows(input, sums); }
  void run_activate_backward(const ActivateOp& op) override { cpu::activate_backward(op); }
  void run_normalize_backward(const NormBackwardOp& op) override { cpu::normalize_backward(op); }
  void run_rotate_backward(const RotaryBackwardOp& op) override { cpu::rotate_backward(op); }
  void run_embed_backward(const Tensor& table_gradient, const EmbedBackwardOp& op) override {
    cpu::embed_backward(table_gradient, op);
  }
  void run_logit_gradient(const LogitGradientOp& op) override { cpu::logit_gradient(op); }
  void run_add_squares(const Tensor& input, float scale, const Tensor& partial_sums) override {
    cpu::add_squares(input, scale, partial_sums);
  }
  void run_adam(const AdamOp& op) override { cpu::adam(op); }

  cpu::Matmul matmul_;
};

}  // namespace

std::unique_ptr<TrainingKernels> make_cpu_training_kernels() { return std::make_unique<CpuTrainingKernels>(); }

}  // namespace partita
