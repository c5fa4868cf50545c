// What is done to the rows of the experts' results, forward and backward.
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/expert_launchers.h"
#include "kernels/formulas.h"

namespace partita::cuda {
namespace {

template <typename T>
__device__ inline T* result_of(const MixOp& op, int64_t token, int index) {
  return index < op.chosen() ? row_of<T>(op.results, token * op.chosen() + index) : row_of<T>(op.shared_results, token);
}

template <typename T>
__global__ void __launch_bounds__(kRunThreads) mix_kernel(const __grid_constant__ MixOp op, bool aligned) {
  constexpr int kSize = 4;
  constexpr int kInFlight = 8;
  admit_successor();
  const Place<kSize> place(op.output, aligned);
  const int count = op.chosen() + (op.shared_results.rows > 0 ? 1 : 0);
  const bool is_wide = op.output.dtype == DType::f32;
  await_predecessor();
  if (place.count == 0) return;
  const auto wide = place.template load<float>(op.output, op.accumulate && is_wide);
  const auto narrow = place.template load<T>(op.output, op.accumulate && !is_wide);
  Run<float, kSize> sums{};
  for (int first = 0; first < count; first += kInFlight) {
    Run<T, kSize> results[kInFlight];
    float weights[kInFlight];
    const auto load = [&](int size, bool is_aligned) {
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int index = min(first + i, count - 1);
        results[i] = load_run<kSize>(result_of<T>(op, place.row, index) + place.col, size, is_aligned);
        weights[i] = op.weights.rows > 0 ? row_of<float>(op.weights, place.row)[index] : 1;
      }
    };
    // With one branch around all the loads, none waits for another.
    aligned&& place.count == kSize ? load(kSize, true) : load(place.count, false);
#pragma unroll
    for (int i = 0; i < kInFlight * kSize; ++i) {
      float& sum = sums.values[i % kSize];
      if (first + i / kSize < count) sum = fmaf(weights[i / kSize], results[i / kSize][i % kSize], sum);
    }
  }
#pragma unroll
  for (int i = 0; i < kSize; ++i) sums.values[i] += is_wide ? wide[i] : narrow[i];
  is_wide ? place.template store<float>(op.output, sums) : place.template store<T>(op.output, sums);
}

// A block for each token, and a warp for each of its results.
template <typename T>
__global__ void __launch_bounds__(kRunThreads)
    mix_backward_kernel(const __grid_constant__ MixBackwardOp op, bool aligned) {
  admit_successor();
  await_predecessor();
  const MixOp& forward = op.forward;
  const int width = forward.output.cols;
  const T* const gradient = row_of<T>(forward.output, blockIdx.x);
  for (int index = threadIdx.x / kWarp; index < forward.weights.cols; index += blockDim.x / kWarp) {
    T* const result = result_of<T>(forward, blockIdx.x, index);
    const float weight = row_of<float>(forward.weights, blockIdx.x)[index];
    float dot = 0;
    for (int col = threadIdx.x % kWarp * 8; col < width; col += kWarp * 8) {
      const Eight<T> slopes = load_eight(gradient + col, width - col, aligned);
      Eight<T> values = load_eight(result + col, width - col, aligned);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        dot = fmaf(slopes[i], values[i], dot);
        values.values[i] = static_cast<T>(weight * slopes[i]);
      }
      store_eight(result + col, values, width - col, aligned);
    }
    dot = reduce_lanes(dot, Sum());
    if (threadIdx.x % kWarp == 0) row_of<float>(op.weight_gradients, blockIdx.x)[index] = dot;
  }
}

template <typename T>
__global__ void __launch_bounds__(kRunThreads) expert_join_kernel(const __grid_constant__ ExpertJoinOp op) {
  admit_successor();
  const Place<1> place(op.output, false);
  await_predecessor();
  if (place.count == 0) return;
  const int64_t row = *row_of<int32_t>(op.experts, place.row) * op.output.cols + place.col;
  float sum = row_of<float>(op.parts.values, row / op.parts.run * op.parts.rank_rows + place.row)[place.col];
  if (op.bias.rows > 0) sum += static_cast<float>(row_of<T>(op.bias, 0)[row]);
  row_of<T>(op.output, place.row)[place.col] = static_cast<T>(sum);
}

template <typename T>
__global__ void __launch_bounds__(kRunThreads) clamped_swiglu_kernel(const ClampedSwigluOp op, bool aligned) {
  constexpr int kSize = 4;
  admit_successor();
  const Place<kSize> place(op.activated, aligned);
  await_predecessor();
  if (place.count == 0) return;
  T* const gate_up = row_of<T>(op.gate_up, place.row) + 2 * place.col;
  Eight<T> both = load_eight(gate_up, 2 * place.count, aligned);
  Run<T, kSize> activated = place.template load<T>(op.activated, op.is_backward);
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    const ClampedSwiglu result(both[2 * i], both[2 * i + 1]);
    both.values[2 * i] = static_cast<T>(activated[i] * result.by_gate);
    both.values[2 * i + 1] = static_cast<T>(activated[i] * result.by_up);
    activated.values[i] = static_cast<T>(result.value);
  }
  place.template store<T>(op.activated, activated);
  if (op.is_backward) store_eight(gate_up, both, 2 * place.count, aligned);
}

// A thread for each column of each expert.
template <typename T>
__global__ void __launch_bounds__(kRunThreads)
    sum_expert_rows_kernel(const ExpertChoices choices, const Tensor input, const Tensor sums) {
  admit_successor();
  await_predecessor();
  const int col = blockIdx.x * kRunThreads + threadIdx.x;
  if (col >= input.cols) return;
  const int32_t* offsets = row_of<int32_t>(choices.offsets, blockIdx.y);
  float sum = 0;
#pragma unroll 16
  for (int place = offsets[0], end = offsets[1]; place < end; ++place)
    sum += static_cast<float>(row_of<T>(input, *row_of<int32_t>(choices.order, place))[col]);
  row_of<float>(sums, 0)[blockIdx.y * input.cols + col] += sum;
}

bool is_aligned(const MixOp& op) { return all_aligned(op.results, op.shared_results, op.output); }

}  // namespace

void mix(Queue& queue, const MixOp& op) {
  with_type(op.results.dtype, [&]<typename T>(T) {
    launch(queue, mix_kernel<T>, blocks_for_runs<4>(op.output), kRunThreads, 0, op, is_aligned(op));
  });
}

void mix_backward(Queue& queue, const MixBackwardOp& op) {
  const MixOp& forward = op.forward;
  with_type(forward.results.dtype, [&]<typename T>(T) {
    launch(queue, mix_backward_kernel<T>, forward.output.rows,
           std::min<int64_t>(forward.weights.cols * kWarp, kRunThreads), 0, op, is_aligned(forward));
  });
}

void join(Queue& queue, const ExpertJoinOp& op) {
  with_type(op.output.dtype, [&]<typename T>(T) {
    launch(queue, expert_join_kernel<T>, blocks_for_runs<1>(op.output), kRunThreads, 0, op);
  });
}

void clamped_swiglu(Queue& queue, const ClampedSwigluOp& op) {
  with_type(op.activated.dtype, [&]<typename T>(T) {
    launch(queue, clamped_swiglu_kernel<T>, blocks_for_runs<4>(op.activated), kRunThreads, 0, op,
           all_aligned(op.gate_up, op.activated));
  });
}

void sum_rows(Queue& queue, const ExpertChoices& choices, const Tensor& input, const Tensor& sums) {
  with_type(input.dtype, [&]<typename T>(T) {
    launch(queue, sum_expert_rows_kernel<T>, dim3(ceil_div(input.cols, kRunThreads), choices.count), kRunThreads, 0,
           choices, input, sums);
  });
}

}  // namespace partita::cuda
