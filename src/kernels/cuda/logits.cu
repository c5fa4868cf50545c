// The loss's running summary of logits, with a block for each row, and their gradient.
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/training_launchers.h"
#include "kernels/formulas.h"

namespace partita::cuda {
namespace {

constexpr int kLoads = 4;  // runs of four that a thread has in flight

// One pass: each thread keeps its sum relative to the largest logit that it has seen.
template <int kThreads>
__global__ void __launch_bounds__(kThreads) fold_logits_kernel(const FoldLogitsOp op, bool aligned) {
  admit_successor();
  await_predecessor();
  const float* logits = row_of<float>(op.logits, blockIdx.x);
  auto* stored = reinterpret_cast<LogitSummary*>(row_of<float>(op.summaries, blockIdx.x));
  const LogitSummary before = op.first_id == 0 ? LogitSummary{kNoScore, 0, 0, 0} : *stored;

  float seen = before.maximum;
  float sum = 0;
  float total = 0;
  const int width = op.logits.cols;
  for (int first = threadIdx.x * 4; first < width; first += kLoads * kThreads * 4) {
    Run<float, 4> runs[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int id = first + load * kThreads * 4;
      runs[load] = load_run<4>(logits + id, width - id, aligned);
    }
    float largest = seen;
#pragma unroll
    for (int i = 0; i < kLoads * 4; ++i) {
      float& logit = runs[i / 4].values[i % 4];
      total += logit;
      if (i / 4 * kThreads * 4 + i % 4 >= width - first) logit = -INFINITY;
      largest = fmaxf(largest, logit);
    }
    sum *= __expf(seen - largest);
    seen = largest;
#pragma unroll
    for (int i = 0; i < kLoads * 4; ++i) sum += __expf(runs[i / 4][i % 4] - seen);
  }
  const float maximum = reduce_block<kThreads>(seen, Maximum());
  sum = reduce_block<kThreads>(sum * expf(seen - maximum), Sum());
  total = reduce_block<kThreads>(total, Sum());

  if (threadIdx.x != 0) return;
  const int64_t label = *row_of<int32_t>(op.labels, blockIdx.x) - op.first_id;
  *stored = {maximum, before.sum * expf(before.maximum - maximum) + sum,
             label >= 0 && label < width ? logits[label] : before.label_logit, before.total + total};
}

template <typename T>
__global__ void __launch_bounds__(kRunThreads) logit_gradient_kernel(const LogitGradientOp op, bool aligned) {
  constexpr int kSize = kRunOf<T>;
  admit_successor();
  const Place<kSize> place(op.gradient, aligned);
  await_predecessor();
  if (place.count == 0) return;
  auto run = place.template load<float>(op.folded.logits);
  const auto summary = *reinterpret_cast<const LogitSummary*>(row_of<float>(op.folded.summaries, place.row));
  const auto label = static_cast<int>(*row_of<int32_t>(op.folded.labels, place.row) - op.folded.first_id - place.col);
  const LogitSlopes slopes(op, summary);
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    run.values[i] = slopes.gain * __expf(run[i] - summary.maximum) - slopes.everywhere;
    if (i == label) run.values[i] -= slopes.at_label;
  }
  place.template store<T>(op.gradient, run);
}

}  // namespace

void fold_logits(Queue& queue, const FoldLogitsOp& op) {
  const bool aligned = rows_aligned(op.logits);
  if (op.logits.cols <= 16384) {
    launch(queue, fold_logits_kernel<128>, op.logits.rows, 128, 0, op, aligned);
  } else {
    launch(queue, fold_logits_kernel<512>, op.logits.rows, 512, 0, op, aligned);
  }
}

void logit_gradient(Queue& queue, const LogitGradientOp& op) {
  with_type(op.gradient.dtype, [&]<typename T>(T) {
    launch(queue, logit_gradient_kernel<T>, blocks_for_runs<kRunOf<T>>(op.gradient), kRunThreads, 0, op,
           all_aligned(op.folded.logits, op.gradient));
  });
}

}  // namespace partita::cuda
