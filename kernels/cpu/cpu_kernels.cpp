#include "kernels/cpu/cpu_kernels.h"

#include <omp.h>

#include <cstdlib>

#include "core/progress.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/search.h"

namespace partita {
namespace {

class CpuKernels final : public Kernels {
  void run_linear(const Tensor& weight, const LinearOp& op) override {
    matmul_.run(weight, op);
    note_progress();
  }
  void run_activate(const Tensor& product, Activation activation, bool gated, const Tensor& output) override {
    cpu::activate(product, activation, gated, output);
  }
  void run_embed(const Tensor& table, const EmbedOp& op) override { cpu::embed(table, op); }
  void run_join(const JoinOp& op) override { cpu::join(op); }
  void run_pick(const PickOp& op) override { cpu::pick(op); }
  void run_normalize(const NormOp& op) override { cpu::normalize(op); }
  void run_rotate(const RotaryOp& op) override { cpu::rotate(op); }
  void run_copy(const Tensor& source, const Tensor& target) override { cpu::Scratch::copy(source, target); }
  void run_attend(const AttentionOp& op) override { cpu::attend(op); }
  void run_attend_backward(const AttentionBackwardOp& op) override { cpu::attend_backward(op); }
  void run_attend_decode(const DecodeAttentionOp& op) override { cpu::attend_decode(op); }
  void run_fold_logits(const FoldLogitsOp& op) override { cpu::fold_logits(op); }
  void run_search(const SearchOp& op) override { cpu::step_search(op); }

  cpu::Matmul matmul_;
};

}  // namespace

std::unique_ptr<Kernels> make_cpu_kernels() { return std::make_unique<CpuKernels>(); }

int set_cpu_threads(int threads) {
  const int before = omp_get_max_threads();
  if (std::getenv("OMP_NUM_THREADS") == nullptr) omp_set_num_threads(threads);
  return before;
}

}  // namespace partita
