// The operation of linear_few_rows.cu, and how its inputs reach shared memory, through their norm if they have one.
#pragma once

#include <algorithm>
#include <bit>
#include <optional>

#include "kernels/cuda/early.cuh"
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
  constexpr int place_of(int row, int piece) const { return (row * (input_pieces() + 1) + piece) * 16; }  // in bytes
  constexpr int64_t input_bytes() const { return place_of(static_cast<int>(input.rows), 0); }

  // How many chunks of a norm's inputs each warp holds: 2, 4 or 8, or 0 without a norm.
  int chunks_of_warp() const {
    if (!has_norm) return 0;
    return std::max<int>(std::bit_ceil(static_cast<uint64_t>(input.rows * steps)) / kInputWarps, 2);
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
__device__ inline void copy_inputs(const Op& op, uint32_t inputs) {
  constexpr int kPass = kInputWarps * kWarp;
  const auto own = static_cast<int>(threadIdx.x);
  const int pieces = early(op.input_pieces() - own);
  const int filled = early(static_cast<int>(op.input.cols) / 8 - own);
  const uint4* source = early(reinterpret_cast<const uint4*>(op.input.data) + own);
  const uint32_t target = early(inputs + op.place_of(0, own));
  const auto copy = [&](uint32_t place, const uint4* start, int first) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int piece = first + i * kPass;
      if (piece < pieces) start_copy(shared_at<uint4>(place + 16 * piece), start + piece, piece < filled);
    }
  };
  await_predecessor();
  copy(target, source, 0);
#pragma unroll 1
  for (int first = 0; first < pieces; first += 8 * kPass) {
#pragma unroll 1
    for (int row = first == 0 ? 1 : 0; row < static_cast<int>(op.input.rows); ++row)
      copy(target + op.place_of(row, 0), source + row * (op.input.stride / 8), first);
  }
  finish_copies();
}

// Each warp holds kChunks. Those past the last repeat it, since code without branches overlaps its chunks.
template <typename T, int kChunks>
__device__ inline void normalize_inputs(const Op& op, uint32_t inputs) {
  __shared__ float sums[2][kMostChunks];
  // With few chunks, the registers hold all that needs no input.
  constexpr bool kPrepares = kChunks <= 2;
  const auto prepared = [](auto value) { return kPrepares ? early(value) : value; };
  const int width = op.input.cols;
  const ChunkSums chunks(width);
  struct Chunk {
    int col;
    const float* source;
    uint32_t row_sums;
    uint32_t target;
    uint4 gain_bits[2];
    WideGains gains;
    Eight<float> x;
    float mean;
    float square;
  };
  Chunk all[kChunks];
  const auto each_chunk = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kChunks; ++i) body(all[i]);
  };
  const auto load_gains = [&](Chunk& own) {
    const auto bits_of = [&](const Tensor& gain) {
      return own.col < gain.cols ? *reinterpret_cast<const uint4*>(row_of<T>(gain, 0) + own.col) : uint4();
    };
    own.gain_bits[0] = bits_of(op.norm.weight);
    own.gain_bits[1] = bits_of(op.norm.bias);
  };
  const auto widen_gains = [&](Chunk& own) {
    own.gains = reinterpret_cast<const Gains<T>&>(own.gain_bits).widened(op.norm);
    if (kPrepares) own.gains = own.gains.made_early();
  };
  constexpr bool kHasRoomForGains = kChunks <= 4;
#pragma unroll
  for (int i = 0; i < kChunks; ++i) {
    Chunk& own = all[i];
    const int chunk = min(threadIdx.x / kWarp + i * kInputWarps, static_cast<int>(op.input.rows) * op.steps - 1);
    const int row = small_quotient(chunk, op.steps);
    own.col = (chunk - row * op.steps) * kChunkCols + threadIdx.x % kWarp * 8;
    own.source = prepared(row_of<float>(op.input, row) + own.col);
    own.row_sums = prepared(shared_address(&sums[0][row * op.steps]));
    own.target = prepared(inputs + op.place_of(row, own.col / 8));
    own.mean = 0;
    if (kHasRoomForGains) load_gains(own);
  }
  if (kPrepares) each_chunk(widen_gains);
  await_predecessor();
  each_chunk([&](Chunk& own) { own.x = load_fresh_eight(own.source, own.col < width); });

  // Each chunk's value becomes the mean over its row.
  const auto average = [&](float Chunk::*value, int turn) {
    const auto row_sums = [&](const Chunk& own) { return &shared_at<float>(own.row_sums) + turn * kMostChunks; };
    each_chunk([&](Chunk& own) { row_sums(own)[static_cast<unsigned>(own.col) / kChunkCols] = own.*value; });
    meet_input_warps();
    each_chunk([&](Chunk& own) { own.*value = chunks.mean_of_few(row_sums(own)); });
  };
  if (op.norm.kind == NormKind::layer) {
    each_chunk([&](Chunk& own) { own.mean = sum_chunk(own.x); });
    average(&Chunk::mean, 0);
  }
  each_chunk([&](Chunk& own) { own.square = sum_chunk_squares(own.x, width - own.col, own.mean); });
  average(&Chunk::square, 1);
  each_chunk([&](Chunk& own) {
    if (!kHasRoomForGains) load_gains(own);
    if (!kPrepares) widen_gains(own);
    const Eight<float> y = own.gains.apply(own.x, own.mean, factor_of(op.norm, own.square));
    shared_at<uint4>(own.target) =
        own.col < width ? uint4{pack<T>(y[0], y[1]), pack<T>(y[2], y[3]), pack<T>(y[4], y[5]), pack<T>(y[6], y[7])}
                        : uint4();
  });
}

// Waits for the previous kernel, and leaves the inputs in shared memory with zeros after their ends. kChunks is as
// Op::chunks_of_warp gives it.
template <typename T, int kChunks>
__device__ inline void stage_inputs(const Op& op, uint32_t inputs) {
  if constexpr (kChunks == 0) {
    copy_inputs<T>(op, inputs);
  } else {
    normalize_inputs<T, kChunks>(op, inputs);
  }
  meet_input_warps();
}

}  // namespace partita::cuda::few_rows
