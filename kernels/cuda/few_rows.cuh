// The operation of linear_few_rows.cu, and how its inputs reach shared memory, through their norm if they have one.
#pragma once

#include <algorithm>
#include <optional>

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/norm_chunks.cuh"

namespace partita::cuda::few_rows {

constexpr int kInputWarps = 4;  // the first of a block, which stage the inputs and then multiply
constexpr int kStageTerms = kChunkCols;
constexpr int kFewestStages = 3;
constexpr int kMostStages = 24;
constexpr int kMostChunks = 32;  // of the inputs of a norm

template <typename T>
constexpr int kRunSteps = kRunTerms<T> / kStageTerms;

// A LinearOp as a kernel takes it.
struct Op {
  // Empty if that kernel does not serve it.
  static std::optional<Op> of(const Tensor& weight, const LinearOp& op) {
    const Norm norm = op.norm.value_or(Norm());
    const auto steps = static_cast<int>(ceil_div(weight.cols, kStageTerms));
    if (weight.dtype == DType::f32 || op.input.rows > kFewRows || op.low_rank.count > 0 || weight.cols % 8 != 0 ||
        !all_aligned(weight, op.input, norm.weight, norm.bias) || (op.norm && op.input.rows * steps > kMostChunks))
      return std::nullopt;
    return Op{op.input, norm, op.bias, op.output, op.activation, op.norm.has_value(), op.gated, op.accumulate, steps};
  }

  // In shared memory, a spare piece after each row puts neighbouring rows on different banks.
  constexpr int input_pieces() const { return steps * kStageTerms / 8; }
  constexpr int place_of(int row, int piece) const { return row * (input_pieces() + 1) + piece; }
  constexpr int64_t input_bytes() const {
    return place_of(static_cast<int>(input.rows), 0) * static_cast<int64_t>(sizeof(uint4));
  }

  // How many stages a block holds beside the inputs, if its tiles take `rounds` turns. 0 if too few fit.
  int count_stages(const Gpu& gpu, int64_t stage_bytes, int64_t rounds) const {
    const auto most_bytes = static_cast<int64_t>(gpu.shared_bytes) - 3072;  // the rest is the kernel's own
    const int64_t room = (gpu.overlaps_kernels() ? most_bytes / 2 - 3072 : most_bytes) - input_bytes();
    const int64_t stages =
        std::clamp<int64_t>(std::min(room / stage_bytes, rounds * steps), kFewestStages, kMostStages);
    return stages * stage_bytes + input_bytes() <= most_bytes ? static_cast<int>(stages) : 0;
  }

  Tensor input;
  Norm norm;
  Tensor bias;
  Tensor output;
  Activation activation;
  bool has_norm;
  bool gated;
  bool accumulate;
  int steps;  // stages that a tile takes
};

__device__ inline void meet_input_warps() { asm volatile("bar.sync 1, %0;" ::"n"(kInputWarps * kWarp) : "memory"); }

template <typename T>
__device__ inline void copy_inputs(const Op& op, uint4* inputs) {
  await_predecessor();
#pragma unroll 1
  for (int row = 0; row < op.input.rows; ++row) {
#pragma unroll 1
    for (int piece = threadIdx.x; piece < op.input_pieces(); piece += kInputWarps * kWarp) {
      start_copy(inputs[op.place_of(row, piece)], row_of<T>(op.input, row) + piece * 8, piece * 8 < op.input.cols);
    }
  }
  finish_copies();
}

// Each warp holds kChunks. Those past the last repeat it, since code without branches overlaps its chunks.
template <typename T, int kChunks>
__device__ inline void normalize_inputs(const Op& op, uint4* inputs) {
  __shared__ float sums[2][kMostChunks];
  const int width = op.input.cols;
  const ChunkSums chunks(width);
  int rows[kChunks];
  int cols[kChunks];
  const auto each_chunk = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) body(i, rows[i], cols[i]);
  };
  const auto gain_bits = [&](const Tensor& gain, int col) {
    return col < gain.cols ? *reinterpret_cast<const uint4*>(row_of<T>(gain, 0) + col) : uint4();
  };
  uint4 gains[kChunks][2];
  const auto load_gains = [&](int i, int /*row*/, int col) {
    gains[i][0] = gain_bits(op.norm.weight, col);
    gains[i][1] = gain_bits(op.norm.bias, col);
  };
  constexpr bool kHasRoomForGains = kChunks <= 4;
  each_chunk([&](int i, int& row, int& col) {
    const int chunk = min(threadIdx.x / kWarp + i * kInputWarps, static_cast<int>(op.input.rows) * op.steps - 1);
    row = small_quotient(chunk, op.steps);
    col = (chunk - row * op.steps) * kChunkCols + threadIdx.x % kWarp * 8;
    if (kHasRoomForGains) load_gains(i, row, col);
  });
  await_predecessor();
  Eight<float> x[kChunks];
  each_chunk([&](int i, int row, int col) {
    x[i] = col < width ? *reinterpret_cast<const Eight<float>*>(row_of<float>(op.input, row) + col) : Eight<float>();
  });

  // Each chunk's value becomes the mean over its row.
  const auto average = [&](float(&values)[kChunks], float* shared) {
    each_chunk([&](int i, int row, int col) { shared[row * op.steps + col / kChunkCols] = values[i]; });
    meet_input_warps();
    each_chunk([&](int i, int row, int /*col*/) { values[i] = chunks.mean_of_few(shared + row * op.steps); });
  };
  float means[kChunks] = {};
  if (op.norm.kind == NormKind::layer) {
    each_chunk([&](int i, int /*row*/, int /*col*/) { means[i] = sum_chunk(x[i]); });
    average(means, sums[0]);
  }
  float squares[kChunks];
  each_chunk([&](int i, int /*row*/, int col) { squares[i] = sum_chunk_squares(x[i], width - col, means[i]); });
  average(squares, sums[1]);
  each_chunk([&](int i, int row, int col) {
    if (!kHasRoomForGains) load_gains(i, row, col);
    const Eight<float> y =
        reinterpret_cast<const Gains<T>&>(gains[i]).apply(op.norm, x[i], means[i], factor_of(op.norm, squares[i]));
    inputs[op.place_of(row, col / 8)] =
        col < width ? uint4{pack<T>(y[0], y[1]), pack<T>(y[2], y[3]), pack<T>(y[4], y[5]), pack<T>(y[6], y[7])}
                    : uint4();
  });
}

// Waits for the previous kernel, and leaves the inputs in shared memory with zeros after their ends.
template <typename T>
__device__ inline void stage_inputs(const Op& op, uint4* inputs) {
  constexpr int kMost = kMostChunks / kInputWarps;
  const int chunks = static_cast<int>(op.input.rows) * op.steps;
  !op.has_norm                ? copy_inputs<T>(op, inputs)
  : chunks <= kMostChunks / 4 ? normalize_inputs<T, kMost / 4>(op, inputs)
  : chunks <= kMostChunks / 2 ? normalize_inputs<T, kMost / 2>(op, inputs)
                              : normalize_inputs<T, kMost>(op, inputs);
  meet_input_warps();
}

// From sums that have their biases. `up` counts only with a gate.
template <typename T>
__device__ inline float activated(const Op& op, float sum, float up) {
  if (op.activation != Activation::none) sum = activate(op.activation, rounded_to<T>(sum));
  return op.gated ? __fmul_rn(sum, rounded_to<T>(up)) : sum;
}

}  // namespace partita::cuda::few_rows
