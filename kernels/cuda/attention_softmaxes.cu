// What attention's backward on Hopper needs of each softmax, before its passes.
#include "kernels/cuda/attention_softmaxes.cuh"
#include "kernels/cuda/elementwise.cuh"

namespace partita::cuda {
namespace {

// kLanes threads take a head of one query, eight columns each.
template <typename T, int kLanes>
__global__ void __launch_bounds__(kRunThreads) attention_softmaxes_kernel(const __grid_constant__ BackwardPass pass) {
  admit_successor();
  await_predecessor();
  const AttentionOp& op = pass.forward;
  const int64_t thread = int64_t{block_from_last()} * kRunThreads + threadIdx.x;
  if (thread < pass.counts.rows) *row_of<int32_t>(pass.counts, thread) = 0;
  const auto item = static_cast<unsigned>(thread / kLanes);
  const int row = item / op.heads.count;
  const int head = item % op.heads.count;
  const int col = threadIdx.x % kLanes * 8;
  float dot = 0;
  if (row < op.queries.rows && col < op.heads.size) {
    const auto load = [&](const Tensor& all) {
      return load_eight(row_of<T>(all, row) + head * op.heads.size + col, 8, true);
    };
    const Eight<T> output = load(op.output);
    const Eight<T> gradient = load(pass.output_gradient);
#pragma unroll
    for (int i = 0; i < 8; ++i) dot += output[i] * gradient[i];
  }
  dot = reduce_lanes<kLanes>(dot, Sum());
  if (row < op.queries.rows && col == 0)
    reinterpret_cast<Softmax*>(row_of<float>(pass.softmaxes, head))[row] = {
        row_of<float>(op.log_sums, row)[head] * kLog2E, dot};
}

}  // namespace

void prepare_softmaxes(Queue& queue, const BackwardPass& pass) {
  const AttentionOp& op = pass.forward;
  warpgroup::with_panels(op.output.dtype, op.heads, [&]<typename T, typename Panels>(T, Panels) {
    constexpr int kLanes = Panels::value * warpgroup::kSide / 8;
    launch(queue, attention_softmaxes_kernel<T, kLanes>,
           ceil_div(op.queries.rows * op.heads.count * kLanes, kRunThreads), kRunThreads, 0, pass);
  });
}

}  // namespace partita::cuda
