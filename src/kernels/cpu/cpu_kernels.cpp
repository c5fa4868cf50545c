#include "kernels/cpu/cpu_kernels.h"

#include <omp.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <span>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace partita {
namespace {

using cpu::Scratch;

// Below this many rows, waking the team costs more than a row-wise loop.
constexpr int64_t kParallelRows = 16;

void pick_greedy_row(const GreedyOp& op, int64_t row) {
  auto& state = *op.states.row<RowState>(row);
  if (state != RowState::running) return;
  int32_t& length = *op.lengths.row<int32_t>(row);
  const std::span ends(op.end_tokens.row<int32_t>(), op.end_tokens.rows);
  const auto is_end = [&](int64_t id) { return std::find(ends.begin(), ends.end(), id) != ends.end(); };
  const bool may_end = length > op.min_new_tokens;

  const float* logits = op.logits.row<float>(row);
  float best = -std::numeric_limits<float>::infinity();
  int32_t token = 0;
  bool finite = true;
  for (int32_t id = 0; id < op.logits.cols; ++id) {
    finite &= std::isfinite(logits[id]);
    if (logits[id] > best && (may_end || !is_end(id))) {
      best = logits[id];
      token = id;
    }
  }
  op.history.row<int32_t>(row)[length - 1] = token;
  if (!finite) {
    state = RowState::not_finite;
  } else if (is_end(token)) {
    state = RowState::ended;
  } else if (length == op.history.cols) {
    state = RowState::full;
  } else {
    *op.inputs.row<int32_t>(row) = token;
    ++length;
  }
}

class CpuKernels final : public Kernels {
  void run_product(const Tensor& input, const Tensor& weight, const Tensor& output, bool accumulate) override {
    product_.run(input, weight, output, accumulate);
  }

  void run_activate(const Tensor& product, Activation activation, bool gated, const Tensor& output) override {
#pragma omp parallel for if (product.rows >= kParallelRows)
    for (int64_t row = 0; row < product.rows; ++row) {
      static thread_local Scratch scratch;
      const Tensor wide = scratch.widened(product.slice_rows(row, 1));
      auto* values = wide.row<float>();
      cpu::activate(values, output.cols, activation);
      if (gated) {
#pragma omp simd
        for (int64_t i = 0; i < output.cols; ++i) values[i] *= values[output.cols + i];
      }
      Scratch::copy(wide.slice_cols(0, output.cols), output.slice_rows(row, 1));
    }
  }

  void run_embed(const Tensor& table, const EmbedOp& op) override {
    for (int64_t row = 0; row < op.output.rows; ++row) {
      const int64_t entry = *op.ids.row<int32_t>(row) - op.first_id;
      if (entry >= 0 && entry < table.rows) Scratch::copy(table.slice_rows(entry, 1), op.output.slice_rows(row, 1));
    }
  }

  void run_normalize(const Tensor& input, const RmsNorm& norm, const Tensor& output) override {
    const float* weight = norm_weight_.widened(norm.weight).row<float>();
#pragma omp parallel for if (input.rows >= kParallelRows)
    for (int64_t row = 0; row < input.rows; ++row) {
      static thread_local Scratch scratch;
      const Tensor source = input.slice_rows(row, 1);
      float squares = 0;
      cpu::dot_rows(source, source, Tensor::dense(&squares, DType::f32, 1, 1));
      const float factor = norm.scale / std::sqrt(squares / static_cast<float>(input.cols) + norm.epsilon);
      const Tensor result = scratch.matrix(1, input.cols);
      const float* x = source.row<float>();
      auto* y = result.row<float>();
#pragma omp simd
      for (int64_t i = 0; i < input.cols; ++i) y[i] = x[i] * factor * weight[i];
      Scratch::copy(result, output.slice_rows(row, 1));
    }
  }

  void run_attend(const AttentionOp& op) override { cpu::attend(op); }

  void run_attend_step(const StepAttentionOp& op) override { cpu::attend_step(op); }

  void run_fold_logits(const FoldLogitsOp& op) override {
#pragma omp parallel for if (op.logits.rows >= kParallelRows)
    for (int64_t row = 0; row < op.logits.rows; ++row) {
      static thread_local Scratch scratch;
      auto* logits = Scratch::copy(op.logits.slice_rows(row, 1), scratch.matrix(1, op.logits.cols)).row<float>();
      auto& summary = *op.summaries.row<LogitSummary>(row);
      if (op.first_id == 0) summary = {-std::numeric_limits<float>::infinity(), 0, 0};
      const int64_t label = *op.labels.row<int32_t>(row) - op.first_id;
      if (label >= 0 && label < op.logits.cols) summary.label_logit = logits[label];
      const float maximum = std::max(summary.maximum, cpu::maximum(logits, op.logits.cols));
      summary.sum *= std::exp(summary.maximum - maximum);
      summary.sum += cpu::exponentiate(logits, op.logits.cols, maximum);
      summary.maximum = maximum;
    }
  }

  void run_pick_greedy(const GreedyOp& op) override {
#pragma omp parallel for if (op.logits.rows > 1)
    for (int64_t row = 0; row < op.logits.rows; ++row) pick_greedy_row(op, row);
  }

  cpu::Product product_;
  Scratch norm_weight_;
};

}  // namespace

std::unique_ptr<Kernels> make_cpu_kernels() { return std::make_unique<CpuKernels>(); }

void set_cpu_threads(int threads) {
  if (std::getenv("OMP_NUM_THREADS") == nullptr) omp_set_num_threads(threads);
}

}  // namespace partita
