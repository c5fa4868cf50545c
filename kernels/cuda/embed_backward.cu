// An embedding's gradient without atomics. There is a block for each token, and that of an id's first token adds the
// rows of all its tokens, in order.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSpan = kThreads * kWarp;  // ids searched at once, with a bit for each
constexpr int kRuns = 2;                 // of four columns, for each thread
constexpr int kLoads = 4;                // rows in flight

// Lists, in order, where `id` is among the first `count` of `ids`, and returns how often.
__device__ inline int find(int32_t id, const int32_t* ids, int64_t stride, int count, uint16_t* places) {
  __shared__ int warp_counts[kThreads / kWarp];
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  uint32_t matches = 0;  // among the 32 ids from threadIdx.x * 32
#pragma unroll 16
  for (int word = 0; word < kWarp; ++word) {
    const int place = (warp * kWarp + word) * kWarp + lane;
    const int32_t other = ids[min(place, count - 1) * stride];
    const uint32_t bits = __ballot_sync(kAllLanes, other == id && place < count);
    if (word == lane) matches = bits;
  }
  int end = __popc(matches);
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const int earlier = __shfl_up_sync(kAllLanes, end, distance);
    if (lane >= distance) end += earlier;
  }
  if (lane == kWarp - 1) warp_counts[warp] = end;
  __syncthreads();
  int next = end - __popc(matches);
  int total = 0;
  for (int other = 0; other < kThreads / kWarp; ++other) {
    if (other < warp) next += warp_counts[other];
    total += warp_counts[other];
  }
  for (; matches != 0; matches &= matches - 1) places[next++] = threadIdx.x * kWarp + __ffs(matches) - 1;
  __syncthreads();
  return total;
}

__global__ void __launch_bounds__(kThreads, 4)
    embed_backward_kernel(const Tensor table, const EmbedBackwardOp op, bool aligned) {
  __shared__ uint16_t places[kSpan];
  admit_successor();
  await_predecessor();
  const int32_t id = *row_of<int32_t>(op.ids, blockIdx.x);
  const int64_t entry = id - op.first_id;
  if (id == op.padding_id || entry < 0 || entry >= table.rows) return;
  const int tokens = op.output_gradient.rows;
  const int width = table.cols;
  const auto col_of = [](int run) -> int { return ((blockIdx.y * kRuns + run) * kThreads + threadIdx.x) * 4; };

  Run<float, 4> sums[kRuns] = {};
  for (int first = 0; first < tokens; first += kSpan) {
    const int count = find(id, row_of<int32_t>(op.ids, first), op.ids.stride, min(tokens - first, kSpan), places);
    if (count > 0 && first + places[0] < blockIdx.x) return;
    for (int match = 0; match < count; match += kLoads) {
      Run<float, 4> runs[kLoads * kRuns] = {};
#pragma unroll
      for (int i = 0; i < kLoads * kRuns; ++i) {
        if (match + i / kRuns >= count) continue;
        const float* row = row_of<float>(op.output_gradient, first + places[match + i / kRuns]);
        runs[i] = load_run<4>(row + col_of(i % kRuns), width - col_of(i % kRuns), aligned);
      }
#pragma unroll
      for (int i = 0; i < kLoads * kRuns * 4; ++i) sums[i / 4 % kRuns].values[i % 4] += runs[i / 4][i % 4];
    }
  }
  float* target = row_of<float>(table, entry);
  Run<float, 4> totals[kRuns];
#pragma unroll
  for (int run = 0; run < kRuns; ++run) totals[run] = load_run<4>(target + col_of(run), width - col_of(run), aligned);
#pragma unroll
  for (int run = 0; run < kRuns; ++run) {
#pragma unroll
    for (int i = 0; i < 4; ++i) totals[run].values[i] += op.scale * sums[run][i];
    store_run(target + col_of(run), totals[run], width - col_of(run), aligned);
  }
}

}  // namespace

void embed_backward(Queue& queue, const Tensor& table_gradient, const EmbedBackwardOp& op) {
  const dim3 grid(op.output_gradient.rows, ceil_div(op.output_gradient.cols, kThreads * kRuns * 4));
  launch(queue, embed_backward_kernel, grid, kThreads, 0, table_gradient, op,
         all_aligned(table_gradient, op.output_gradient));
}

}  // namespace partita::cuda
