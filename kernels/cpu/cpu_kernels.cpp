#include "kernels/cpu/cpu_kernels.h"

#include <omp.h>

#include <cstdlib>
#include <cstring>

#include "core/progress.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/backward.h"
#include "kernels/cpu/expert_kernels.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/rowwise.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/search.h"

namespace partita {
namespace {

class CpuKernels final : public Kernels {
 public:
  ExpertKernels& experts() override { return *experts_; }

 private:
  void run_linear(const Tensor& weight, const LinearOp& op) override {
    cpu::linear(weight, op);
    note_progress();
  }
  void run_activate(const ActivateOp& op) override { cpu::activate(op); }
  void run_dropout(const DropoutOp& op) override { cpu::dropout(op); }
  void run_embed(const Tensor& table, const EmbedOp& op) override { cpu::embed(table, op); }
  void run_join(const JoinOp& op) override { cpu::join(op); }
  void run_pick(const PickOp& op) override { cpu::pick(op); }
  void run_normalize(const NormOp& op) override { cpu::normalize(op); }
  void run_rotate(const RotaryOp& op) override { cpu::rotate(op); }
  void run_copy(const Tensor& source, const Tensor& target) override { cpu::Scratch::copy(source, target); }
  void run_attend(const AttentionOp& op) override { cpu::attend(op); }
  void run_attend_backward(const AttentionBackwardOp& op) override { cpu::attend_backward(op); }
  void run_attend_cached(const CachedAttentionOp& op) override { cpu::attend_cached(op); }
  void run_store(const StoreOp& op) override {
    for (int64_t row = 0; row < op.source.rows; ++row) {
      run_copy(op.source.slice_rows(row, 1), op.target.slice_rows(*op.slots.row<int32_t>(row), 1));
    }
  }
  void run_gather(const GatherOp& op) override { cpu::gather(op); }
  void run_copy_words(std::span<const WordCopy> copies) override {
    for (const WordCopy& copy : copies) std::memcpy(copy.target, copy.source, copy.count * sizeof(int32_t));
  }
  void run_cap(const Tensor& logits, float limit) override {
    cpu::for_each_row(logits, [&](int64_t row, const Tensor& values) {
      cpu::cap(values.row<float>(), values.cols, limit);
      cpu::store_row(values, logits, row);
    });
  }
  void run_fold_logits(const Tensor& logits, const LogitFold& fold) override { cpu::fold_logits(logits, fold); }
  void run_search(const SearchOp& op) override { cpu::step_search(op); }

  std::unique_ptr<ExpertKernels> experts_ = cpu::make_expert_kernels();
};

}  // namespace

std::unique_ptr<Kernels> make_cpu_kernels() { return std::make_unique<CpuKernels>(); }

int set_cpu_threads(int threads) {
  const int before = omp_get_max_threads();
  if (std::getenv("OMP_NUM_THREADS") == nullptr) omp_set_num_threads(threads);
  return before;
}

}  // namespace partita
