// Rotary positions: a block for each row, and a warp for each of its heads in turn.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 512;

template <typename T>
__global__ void __launch_bounds__(kThreads) rotary_kernel(const __grid_constant__ RotaryOp op) {
  __shared__ float sines[Heads::kLargestSize / 2];
  __shared__ float cosines[Heads::kLargestSize / 2];
  admit_successor();
  await_predecessor();
  const int pairs = op.frequencies.cols;
  if (threadIdx.x < pairs) {
    const auto position = static_cast<float>(*row_of<int32_t>(op.positions, blockIdx.x));
    sincosf(position * row_of<float>(op.frequencies, 0)[threadIdx.x], &sines[threadIdx.x], &cosines[threadIdx.x]);
  }
  __syncthreads();

  const int lane = threadIdx.x % kWarp;
  const int size = op.heads.size;
  for (int head = threadIdx.x / kWarp; head * size < op.vectors.cols; head += kThreads / kWarp) {
    T* values = row_of<T>(op.vectors, blockIdx.x) + head * size;
    const Norm& norm = head < op.heads.count ? op.query_norm : op.key_norm;
    const T* gain = row_of<T>(norm.weight, 0);
    float scale = op.factor;
    if (gain != nullptr) {
      float squares = 0;
      for (int i = lane; i < size; i += kWarp) squares += static_cast<float>(values[i]) * static_cast<float>(values[i]);
      scale *= rsqrtf(reduce_lanes(squares, Sum()) / size + norm.epsilon);
    }
    const auto read = [&](int i) {
      return static_cast<float>(values[i]) * scale * (gain != nullptr ? static_cast<float>(gain[i]) : 1);
    };
    for (int pair = lane; pair < pairs; pair += kWarp) {
      const int low = op.interleaved ? 2 * pair : pair;
      const int high = low + (op.interleaved ? 1 : pairs);
      const float x = read(low);
      const float y = read(high);
      values[low] = static_cast<T>(x * cosines[pair] - y * sines[pair]);
      values[high] = static_cast<T>(y * cosines[pair] + x * sines[pair]);
    }
  }
}

}  // namespace

void rotate(Queue& queue, const RotaryOp& op) {
  with_type(op.vectors.dtype,
            [&]<typename T>(T) { launch(queue, rotary_kernel<T>, op.vectors.rows, kThreads, 0, op); });
}

}  // namespace partita::cuda
