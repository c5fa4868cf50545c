// Puts together what the ranks computed from their shards.
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/low_rank.cuh"

namespace partita::cuda {
namespace {

constexpr int kThreads = 256;

constexpr int kJoinThreads = 128;
constexpr int kJoinRows = 16;
constexpr int kWarpCols = 8;

// A thread's value i is where mma has its sums[i].
struct JoinPlace {
  __device__ int row(int i) const { return first_row + threadIdx.x % kWarp / 4 + i / 2 * 8; }
  __device__ int col(int i) const { return first_col + threadIdx.x % 4 * 2 + i % 2; }

  int first_row;
  int first_col;
};

// Adds the terms to a warp's sums, which then go on through each rank. Tensor cores would round fp32 factors.
template <typename T>
__device__ inline void add_low_rank(float (&sums)[4], const LowRank& low_rank, const JoinPlace& place) {
  for (int index = 0; index < low_rank.count; ++index) {
    const auto& [reduced, weight, first_col, scale] = low_rank.terms[index];
    if (place.first_col + kWarpCols <= first_col || place.first_col >= first_col + weight.rows) continue;
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int own = place.col(i) - first_col;
        if (own < 0 || own >= weight.rows || place.row(i) >= reduced.rows) continue;
        float added = 0;
        for (int rank = 0; rank < weight.cols; ++rank) {
          added = fmaf(row_of<float>(reduced, place.row(i))[rank], row_of<float>(weight, own)[rank], added);
        }
        sums[i] = fmaf(scale, added, sums[i]);
      }
    } else {
      const auto scaled = [gain = scale](uint32_t bits) {
        const float2 pair = unpack<T>(bits);
        return pack<T>(pair.x * gain, pair.y * gain);
      };
      for (int done = 0; done < weight.cols; done += 16) {
        const uint2 upper = load_terms<false>(reduced, place.row(0), done);
        const uint2 lower = load_terms<false>(reduced, place.row(2), done);
        const uint2 right =
            load_terms<false>(weight, place.first_col - first_col + static_cast<int>(threadIdx.x) % kWarp / 4, done);
        mma<T>(sums, scaled(upper.x), scaled(lower.x), scaled(upper.y), scaled(lower.y), right.x, right.y);
      }
    }
  }
}

// A warp takes 16 rows and 8 columns of the output.
template <typename T>
__global__ void __launch_bounds__(kJoinThreads) join_kernel(const __grid_constant__ JoinOp op) {
  admit_successor();
  await_predecessor();
  const JoinPlace place{static_cast<int>(blockIdx.y * kJoinRows),
                        static_cast<int>((blockIdx.x * kJoinThreads + threadIdx.x) / kWarp * kWarpCols)};
  const auto exists = [&](int i) { return place.row(i) < op.output.rows && place.col(i) < op.output.cols; };
  // Those of the matmul's columns that are `shift` further.
  const auto products = [&, run = static_cast<int>(op.parts.run)](int shift) {
    Run<float, 4> sums{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int col = place.col(i) + shift;
      if (!exists(i)) continue;
      sums.values[i] = row_of<float>(op.parts.values, col / run * op.parts.rank_rows + place.row(i))[col % run];
    }
    add_low_rank<T>(sums.values, op.low_rank, {place.first_row, place.first_col + shift});
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (op.bias.rows > 0 && exists(i))
        sums.values[i] += static_cast<float>(row_of<T>(op.bias, 0)[place.col(i) + shift]);
    }
    return sums;
  };
  const Run<float, 4> sums = products(0);
  const Run<float, 4> ups = op.gated ? products(op.output.cols) : Run<float, 4>{};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float value = sums[i];
    if (op.activation != Activation::none) value = activate(op.activation, rounded_to<T>(value));
    if (op.gated) value *= rounded_to<T>(ups[i]);
    if (exists(i)) store_output<T>(op.output, op.accumulate, place.row(i), place.col(i), value);
  }
}

__global__ void pick_kernel(const PickOp op) {
  admit_successor();
  await_predecessor();
  const int row = blockIdx.y;
  const int col = blockIdx.x * kThreads + threadIdx.x;
  const int64_t entry = *row_of<int32_t>(op.embed.ids, row) - op.embed.first_id;
  if (col >= op.embed.output.cols || entry < 0 || entry >= op.table_rows) return;
  const float found = row_of<float>(op.parts.values, entry / op.parts.run * op.parts.rank_rows + row)[col];
  float& output = row_of<float>(op.embed.output, row)[col];
  output = fmaf(op.embed.scale, found, op.embed.accumulate ? output : 0);
}

}  // namespace

void join(Queue& queue, const JoinOp& op) {
  const Tensor& typed = op.low_rank.count > 0 ? op.low_rank.terms[0].weight : op.bias.empty() ? op.output : op.bias;
  const dim3 grid(ceil_div(op.output.cols, kJoinThreads / kWarp * kWarpCols), ceil_div(op.output.rows, kJoinRows));
  with_type(typed.dtype, [&]<typename T>(T) { launch(queue, join_kernel<T>, grid, kJoinThreads, 0, op); });
}

void pick(Queue& queue, const PickOp& op) {
  const Tensor& output = op.embed.output;
  launch(queue, pick_kernel, dim3(ceil_div(output.cols, kThreads), output.rows), kThreads, 0, op);
}

}  // namespace partita::cuda
