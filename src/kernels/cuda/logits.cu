// What becomes of logits: the loss's running summary, and the greedy choice. A block for each row.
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
  const LogitSummary before = op.first_id == 0 ? LogitSummary{-INFINITY, 0, 0} : *stored;

  float maximum = before.maximum;
  for (int id = threadIdx.x; id < op.logits.cols; id += kThreads) maximum = fmaxf(maximum, logits[id]);
  maximum = reduce_block<kThreads>(maximum, Maximum());
  float sum = 0;
  for (int id = threadIdx.x; id < op.logits.cols; id += kThreads) sum += expf(logits[id] - maximum);
  sum = reduce_block<kThreads>(sum, Sum());

  if (threadIdx.x != 0) return;
  const int64_t label = *row_of<int32_t>(op.labels, blockIdx.x) - op.first_id;
  *stored = {maximum, before.sum * expf(before.maximum - maximum) + sum,
             label >= 0 && label < op.logits.cols ? logits[label] : before.label_logit};
}

__device__ bool is_end(const Tensor& end_tokens, int id) {
  for (int i = 0; i < end_tokens.rows; ++i) {
    if (*row_of<int32_t>(end_tokens, i) == id) return true;
  }
  return false;
}

__global__ void __launch_bounds__(kThreads) greedy_kernel(const GreedyOp op, bool aligned) {
  __shared__ int token;
  admit_successor();
  await_predecessor();
  RowState& state = *row_of<RowState>(op.states, blockIdx.x);
  int32_t& length = *row_of<int32_t>(op.lengths, blockIdx.x);
  if (state != RowState::running) return;
  const bool may_end = length > op.min_new_tokens;
  const int vocabulary = op.logits.cols;
  if (threadIdx.x == 0) token = vocabulary - 1;

  float best = -INFINITY;
  int best_id = 0;
  bool finite = true;
  for (int first = threadIdx.x * 8; first < vocabulary; first += kThreads * 8) {
    const Eight<float> logits = load_eight(row_of<float>(op.logits, blockIdx.x) + first, vocabulary - first, aligned);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      finite &= isfinite(logits[i]);
      if (first + i < vocabulary && logits[i] > best && (may_end || !is_end(op.end_tokens, first + i))) {
        best = logits[i];
        best_id = first + i;
      }
    }
  }
  if (best == reduce_block<kThreads>(best, Maximum())) atomicMin(&token, best_id);
  finite = __syncthreads_and(finite);

  if (threadIdx.x != 0) return;
  row_of<int32_t>(op.history, blockIdx.x)[length - 1] = token;
  if (!finite) {
    state = RowState::not_finite;
  } else if (is_end(op.end_tokens, token)) {
    state = RowState::ended;
  } else if (length == op.history.cols) {
    state = RowState::full;
  } else {
    *row_of<int32_t>(op.inputs, blockIdx.x) = token;
    ++length;
  }
}

}  // namespace

void fold_logits(Queue& queue, const FoldLogitsOp& op) {
  launch(queue, fold_logits_kernel, op.logits.rows, kThreads, 0, op);
}

void pick_greedy(Queue& queue, const GreedyOp& op) {
  launch(queue, greedy_kernel, op.logits.rows, kThreads, 0, op, rows_aligned(op.logits));
}

}  // namespace partita::cuda
