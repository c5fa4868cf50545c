// The loss's running summary of logits: a block for each row.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 1024;

__global__ void __launch_bounds__(kThreads) fold_logits_kernel(const FoldLogitsOp op) {
  admit_successor();
  await_predecessor();
  const float* logits = row_of<float>(op.logits, blockIdx.x);
  auto* stored = reinterpret_cast<LogitSummary*>(row_of<float>(op.summaries, blockIdx.x));
  const LogitSummary before = op.first_id == 0 ? LogitSummary{-INFINITY, 0, 0, 0} : *stored;

  float maximum = before.maximum;
  float total = 0;
  for (int id = threadIdx.x; id < op.logits.cols; id += kThreads) {
    maximum = fmaxf(maximum, logits[id]);
    total += logits[id];
  }
  total = reduce_block<kThreads>(total, Sum());
  maximum = reduce_block<kThreads>(maximum, Maximum());
  float sum = 0;
  for (int id = threadIdx.x; id < op.logits.cols; id += kThreads) sum += expf(logits[id] - maximum);
  sum = reduce_block<kThreads>(sum, Sum());

  if (threadIdx.x != 0) return;
  const int64_t label = *row_of<int32_t>(op.labels, blockIdx.x) - op.first_id;
  *stored = {maximum, before.sum * expf(before.maximum - maximum) + sum,
             label >= 0 && label < op.logits.cols ? logits[label] : before.label_logit, before.total + total};
}

}  // namespace

void fold_logits(Queue& queue, const FoldLogitsOp& op) {
  launch(queue, fold_logits_kernel, op.logits.rows, kThreads, 0, op);
}

}  // namespace partita::cuda
