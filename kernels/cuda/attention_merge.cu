// Merges the partial results of tokens whose keys were divided between items: a block for each token and head.
#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kInFlight = 16;  // parts that a thread loads before it uses the first

template <typename T>
__global__ void attention_merge_kernel(const __grid_constant__ CachedAttentionOp op, float unit) {
  admit_successor();
  const int token = blockIdx.x;
  const int first = *row_of<int32_t>(op.work.first_partials, token);
  const int end = *row_of<int32_t>(op.work.first_partials, token + 1);
  const int size = op.heads.size;
  await_predecessor();
  if (first == end || threadIdx.x >= size) return;

  SoftmaxState state;
  float sum = 0;
  for (int start = first; start < end; start += kInFlight) {
    SoftmaxState states[kInFlight];
    float sums[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (start + i >= end) continue;
      const float* part = row_of<float>(op.work.partials, start + i) + blockIdx.y * (size + 2);
      states[i] = {part[size], part[size + 1]};
      sums[i] = part[threadIdx.x];
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (start + i < end) sum = state.append(states[i], unit)(sum, sums[i]);
    }
  }
  row_of<T>(op.output, token)[blockIdx.y * size + threadIdx.x] =
      static_cast<T>(sum * state.finish<T>(op.bias, blockIdx.y, unit));
}

}  // namespace

void merge_partials(Queue& queue, const CachedAttentionOp& op, float unit) {
  if (op.work.first_partials.empty()) return;
  with_type(op.output.dtype, [&]<typename T>(T) {
    launch(queue, attention_merge_kernel<T>, dim3(op.work.first_partials.rows - 1, op.heads.count),
           round_up(op.heads.size, kWarp), 0, op, unit);
  });
}

}  // namespace partita::cuda
