// Rotary positions, forward and backward. The gradient of a turn is the opposite turn.
#include <algorithm>
#include <bit>

#include "kernels/cuda/launchers.h"
#include "kernels/cuda/rotary.cuh"
#include "kernels/cuda/training_launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 512;

template <typename T>
struct Angles {
  float sines[Heads::kLargestSize / 2];
  float cosines[Heads::kLargestSize / 2];

  // The whole block calls this. `direction` is 1 or -1.
  __device__ void find(const RotaryOp& op, int row, float direction) {
    if (threadIdx.x < op.frequencies.cols) {
      const Angle angle = Angle::of<T>(direction * static_cast<float>(*row_of<int32_t>(op.positions, row)),
                                       row_of<float>(op.frequencies, 0)[threadIdx.x]);
      sines[threadIdx.x] = angle.sine;
      cosines[threadIdx.x] = angle.cosine;
    }
    __syncthreads();
  }

  __device__ Angle of(int pair) const { return {sines[pair], cosines[pair]}; }
  __device__ float2 turn(int pair, float x, float y) const { return of(pair).turn(x, y); }
};

// Where a pair's two values lie in a head.
__device__ inline int2 places_of(const RotaryOp& op, int pair) {
  return op.interleaved ? int2{2 * pair, 2 * pair + 1} : int2{pair, pair + static_cast<int>(op.frequencies.cols)};
}

// A block for each row, and a thread for eight pairs.
template <typename T, bool kInterleaved>
__global__ void __launch_bounds__(kThreads) turn_kernel(const __grid_constant__ RotaryOp op, float direction) {
  __shared__ Angles<T> angles;
  admit_successor();
  const int pairs = op.frequencies.cols;
  const int item = blockIdx.y * blockDim.x + threadIdx.x;
  const int head_start = item / (pairs / 8) * op.heads.size;
  const int first = item % (pairs / 8) * 8;
  const bool works = head_start < op.vectors.cols;
  EightPairs<T, kInterleaved> own(op, head_start < op.heads.width() ? op.query_norm : op.key_norm, first);
  const int row = block_from_last();
  angles.find(op, row, direction);  // positions were written before the pass began
  await_predecessor();
  T* const head = row_of<T>(op.vectors, row) + head_start;
  own.load(head, works);
  if (works && op.kept_input.rows > 0) own.store(row_of<T>(op.kept_input, row) + head_start);
  own.turn([&](int i) { return angles.of(first + i); });
  if (works) own.store(head);
}

// Its backward with norms, for pairs from the two halves. A block takes every gridDim.x-th row, and leaves its part of
// the query norm's gradient, and then of the key norm's, in its row of `block_sums`.
template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    turn_back_kernel(const __grid_constant__ RotaryBackwardOp backward, const Tensor block_sums) {
  __shared__ Angles<T> angles[2];  // for rows in turn, so that one barrier a row is enough
  __shared__ float thread_sums[16][kThreads];
  admit_successor();
  const RotaryOp& op = backward.forward;
  const int pairs = op.frequencies.cols;
  const int lanes = pairs / 8;
  const int item = blockIdx.y * blockDim.x + threadIdx.x;
  const int first = item % lanes * 8;
  const int col = item / lanes * op.heads.size + first;
  const int count = col < op.vectors.cols ? 8 : 0;
  const Norm& norm = col < op.heads.width() ? op.query_norm : op.key_norm;
  for (float* sums : thread_sums) sums[threadIdx.x] = 0;
  await_predecessor();

  for (int row = op.vectors.rows - 1 - blockIdx.x, turn = 0; row >= 0; row -= gridDim.x, turn ^= 1) {
    Eight<T> inputs[2];
    Eight<T> runs[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      inputs[half] = load_eight(row_of<T>(backward.input, row) + col + half * pairs, count, true);
      runs[half] = load_eight(row_of<T>(op.vectors, row) + col + half * pairs, count, true);
    }
    angles[turn].find(op, row, -1);
    const float inverse = inverse_root(inputs, lanes, norm.epsilon);
    const T* gain = row_of<T>(norm.weight, 0) + first;
    const Eight<T> gains[2]{load_eight(gain, 8, true), load_eight(gain + pairs, 8, true)};
    float weighted[16];
    float along = 0;
#pragma unroll
    for (int pair = 0; pair < 8; ++pair) {
      const float2 slopes = angles[turn].turn(first + pair, runs[0][pair], runs[1][pair]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const float slope = (half == 0 ? slopes.x : slopes.y) * op.factor * inverse;
        thread_sums[8 * half + pair][threadIdx.x] += inputs[half][pair] * slope;
        weighted[8 * half + pair] = (gains[half][pair] + norm.offset) * slope;
        along += inputs[half][pair] * weighted[8 * half + pair];
      }
    }
    for (int distance = lanes / 2; distance > 0; distance /= 2) along += __shfl_xor_sync(kAllLanes, along, distance);
    along *= inverse * inverse / static_cast<float>(2 * pairs);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i < 8; ++i)
        runs[half].values[i] = static_cast<T>(weighted[8 * half + i] - along * inputs[half][i]);
      store_eight(row_of<T>(op.vectors, row) + col + half * pairs, runs[half], count, true);
    }
  }

  __syncthreads();
  for (int place = threadIdx.x; place < 4 * pairs; place += blockDim.x) {
    float total = 0;
    for (int source = place % pairs / 8; source < blockDim.x; source += lanes) {
      const bool is_query = (blockIdx.y * blockDim.x + source) / lanes < op.heads.count;
      if (is_query == (place < 2 * pairs)) total += thread_sums[place / pairs % 2 * 8 + place % 8][source];
    }
    row_of<float>(block_sums, blockIdx.x * gridDim.y + blockIdx.y)[place] = total;
  }
}

// Any shape: a block for each row, and a warp for each of its heads in turn.
template <typename T>
__global__ void __launch_bounds__(kThreads) rotary_kernel(const __grid_constant__ RotaryOp op, float direction) {
  __shared__ Angles<T> angles;
  admit_successor();
  await_predecessor();
  angles.find(op, blockIdx.x, direction);

  const int pairs = op.frequencies.cols;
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
      return static_cast<float>(values[i]) * scale * (gain != nullptr ? static_cast<float>(gain[i]) + norm.offset : 1);
    };
    for (int pair = lane; pair < pairs; pair += kWarp) {
      const auto [low, high] = places_of(op, pair);
      const float2 turned = angles.turn(pair, read(low), read(high));
      values[low] = static_cast<T>(turned.x);
      values[high] = static_cast<T>(turned.y);
    }
  }
}

// Its backward with norms, with rows and `block_sums` as in turn_back_kernel.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    normed_backward_kernel(const __grid_constant__ RotaryBackwardOp backward, const Tensor block_sums) {
  constexpr int kWarps = kThreads / kWarp;
  __shared__ Angles<T> angles;
  __shared__ float sums[kWarps][2 * Heads::kLargestSize];
  admit_successor();
  await_predecessor();
  const RotaryOp& op = backward.forward;
  const int pairs = op.frequencies.cols;
  const int size = op.heads.size;
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  for (int i = lane; i < 2 * size; i += kWarp) sums[warp][i] = 0;

  for (int row = blockIdx.x; row < op.vectors.rows; row += gridDim.x) {
    angles.find(op, row, -1);
    for (int head = warp; head * size < op.vectors.cols; head += kWarps) {
      T* values = row_of<T>(op.vectors, row) + head * size;
      const T* input = row_of<T>(backward.input, row) + head * size;
      const bool is_query = head < op.heads.count;
      const Norm& norm = is_query ? op.query_norm : op.key_norm;
      const T* gain = row_of<T>(norm.weight, 0);
      // Calls `body(i, input, gain, gradient of the norm's output)` for each of this lane's values.
      const auto each = [&](auto body) {
        for (int pair = lane; pair < pairs; pair += kWarp) {
          const auto [low, high] = places_of(op, pair);
          const float2 slopes = angles.turn(pair, values[low], values[high]);
          body(low, input[low], gain != nullptr ? static_cast<float>(gain[low]) + norm.offset : 1,
               slopes.x * op.factor);
          body(high, input[high], gain != nullptr ? static_cast<float>(gain[high]) + norm.offset : 1,
               slopes.y * op.factor);
        }
      };
      float inverse = 1;
      float along = 0;
      if (gain != nullptr) {
        float squares = 0;
        each([&](int /*i*/, float x, float weight, float slope) {
          squares += x * x;
          along += x * weight * slope;
        });
        inverse = rsqrtf(reduce_lanes(squares, Sum()) / size + norm.epsilon);
        along = reduce_lanes(along, Sum()) / size * inverse * inverse;
      }
      each([&](int i, float x, float weight, float slope) {
        sums[warp][is_query ? i : size + i] += inverse * x * slope;
        values[i] = static_cast<T>(inverse * (weight * slope - along * x));
      });
    }
    __syncthreads();
  }
  if (threadIdx.x >= 2 * size) return;
  float total = 0;
  for (int source = 0; source < kWarps; ++source) total += sums[source][threadIdx.x];
  row_of<float>(block_sums, blockIdx.x)[threadIdx.x] = total;
}

// The blocks that share a row, when a thread takes eight pairs.
struct RowBlocks {
  explicit RowBlocks(const RotaryOp& op) {
    const int64_t pairs = op.frequencies.cols;
    const int64_t items = op.vectors.cols / op.heads.size * pairs / 8;
    count = ceil_div(items, kThreads);
    threads = round_up(std::max(ceil_div(items, count), pairs), kWarp);
  }

  int64_t count;
  int64_t threads;
};

void turn(Queue& queue, const RotaryOp& op, float direction) {
  with_type(op.vectors.dtype, [&]<typename T>(T) {
    if (!is_in_eights(op)) {
      if (!op.kept_input.empty()) copy(queue, op.vectors, op.kept_input);
      return launch(queue, rotary_kernel<T>, op.vectors.rows, kThreads, 0, op, direction);
    }
    const RowBlocks blocks(op);
    launch(queue, op.interleaved ? turn_kernel<T, true> : turn_kernel<T, false>, dim3(op.vectors.rows, blocks.count),
           blocks.threads, 0, op, direction);
  });
}

}  // namespace

bool is_in_eights(const RotaryOp& op) {
  const int64_t pairs = op.frequencies.cols;
  return pairs > 0 && pairs % 8 == 0 && op.heads.size % 8 == 0 &&
         all_aligned(op.vectors, op.query_norm.weight, op.key_norm.weight, op.kept_input) &&
         (!has_norms(op) || std::has_single_bit(static_cast<uint64_t>(pairs)));
}

void rotate(Queue& queue, const RotaryOp& op) { turn(queue, op, 1); }

void rotate_backward(Queue& queue, const RotaryBackwardOp& op, const BlockSums& scratch) {
  const RotaryOp& forward = op.forward;
  if (!has_norms(forward)) return turn(queue, forward, -1);
  const int64_t size = forward.heads.size;
  Tensor sums;
  with_type(forward.vectors.dtype, [&]<typename T>(T) {
    if (is_in_eights(forward) && all_aligned(op.input) && !forward.interleaved && !forward.query_norm.weight.empty() &&
        !forward.key_norm.weight.empty()) {
      const RowBlocks blocks(forward);
      const int64_t resident = std::min<int64_t>(2 * kThreads / blocks.threads, 4) * scratch.multiprocessors;
      const int64_t rows = std::clamp<int64_t>(resident / blocks.count, 1, forward.vectors.rows);
      sums = scratch.matrix(rows * blocks.count, 2 * size);
      return launch(queue, turn_back_kernel<T>, dim3(rows, blocks.count), blocks.threads, 0, op, sums);
    }
    sums = scratch.matrix(std::min(forward.vectors.rows, 4 * scratch.multiprocessors), 2 * size);
    launch(queue, normed_backward_kernel<T>, sums.rows, kThreads, 0, op, sums);
  });
  sum_few_rows(queue, sums.slice_cols(0, size), op.query_norm_gradient);
  sum_few_rows(queue, sums.slice_cols(size, size), op.key_norm_gradient);
}

}  // namespace partita::cuda
