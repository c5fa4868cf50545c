// The loss's running summary of logits, with a block for each row, and their gradient.
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/training_launchers.h"
#include "kernels/formulas.h"

namespace partita::cuda {
namespace {

constexpr int kLoads = 4;  // runs that a thread has in flight

// One pass: each thread keeps its sum relative to the largest logit that it has seen.
template <typename T, int kThreads>
__global__ void __launch_bounds__(kThreads) fold_logits_kernel(const FoldLogitsOp op, bool aligned) {
  constexpr int kSize = kRunOf<T>;
  admit_successor();
  await_predecessor();
  const T* logits = row_of<T>(op.logits, blockIdx.x);
  auto* stored = reinterpret_cast<LogitSummary*>(row_of<float>(op.summaries, blockIdx.x));
  const LogitSummary before = op.first_id == 0 ? LogitSummary{kNoScore, 0, 0, 0} : *stored;

  float seen = before.maximum;
  float sum = 0;
  float total = 0;
  const int width = op.logits.cols;
  for (int first = threadIdx.x * kSize; first < width; first += kLoads * kThreads * kSize) {
    Run<T, kSize> runs[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int id = first + load * kThreads * kSize;
      runs[load] = load_run<kSize>(logits + id, width - id, aligned);
    }
    float largest = seen;
    float values[kLoads * kSize];
#pragma unroll
    for (int i = 0; i < kLoads * kSize; ++i) {
      values[i] = runs[i / kSize][i % kSize];
      total += values[i];
      if (i / kSize * kThreads * kSize + i % kSize >= width - first) values[i] = -INFINITY;
      largest = fmaxf(largest, values[i]);
    }
    sum *= __expf(seen - largest);
    seen = largest;
#pragma unroll
    for (const float value : values) sum += __expf(value - seen);
  }
  const float maximum = reduce_block<kThreads>(seen, Maximum());
  sum = reduce_block<kThreads>(sum * expf(seen - maximum), Sum());
  total = reduce_block<kThreads>(total, Sum());

  if (threadIdx.x != 0) return;
  const int64_t label = *row_of<int32_t>(op.labels, blockIdx.x) - op.first_id;
  *stored = {maximum, before.sum * expf(before.maximum - maximum) + sum,
             label >= 0 && label < width ? static_cast<float>(logits[label]) : before.label_logit,
             before.total + total};
}

template <typename T>
__global__ void __launch_bounds__(kRunThreads) logit_gradient_kernel(const LogitGradientOp op, bool aligned) {
  constexpr int kSize = kRunOf<T>;
  admit_successor();
  const Place<kSize> place(op.gradient, aligned);
  await_predecessor();
  if (place.count == 0) return;
  const auto logits = place.template load<T>(op.folded.logits);
  const auto summary = *reinterpret_cast<const LogitSummary*>(row_of<float>(op.folded.summaries, place.row));
  const auto label = static_cast<int>(*row_of<int32_t>(op.folded.labels, place.row) - op.folded.first_id - place.col);
  const auto weight = *reinterpret_cast<const LabelWeight*>(row_of<float>(op.weights, place.row));
  const LogitSlopes slopes(weight, summary, op.vocabulary);
  Run<float, kSize> run;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    run.values[i] = slopes.gain * __expf(logits[i] - summary.maximum) - slopes.everywhere;
    if (i == label) run.values[i] -= slopes.at_label;
  }
  place.template store<T>(op.gradient, run);
}

}  // namespace

void fold_logits(Queue& queue, const FoldLogitsOp& op) {
  const bool is_short = op.logits.cols * size_of(op.logits.dtype) <= 65536;
  with_type(op.logits.dtype, [&]<typename T>(T) {
    launch(queue, is_short ? fold_logits_kernel<T, 128> : fold_logits_kernel<T, 512>, op.logits.rows,
           is_short ? 128 : 512, 0, op, rows_aligned(op.logits));
  });
}

void logit_gradient(Queue& queue, const LogitGradientOp& op) {
  with_type(op.gradient.dtype, [&]<typename T>(T) {
    launch(queue, logit_gradient_kernel<T>, blocks_for_runs<kRunOf<T>>(op.gradient), kRunThreads, 0, op,
           all_aligned(op.folded.logits, op.gradient));
  });
}

}  // namespace partita::cuda
