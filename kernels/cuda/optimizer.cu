// The gradient's norm, and Adam.
#include <algorithm>

#include "core/master_weight.h"
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/training_launchers.h"
#include "kernels/formulas.h"

namespace partita::cuda {
namespace {

constexpr int kLoads = 4;                         // runs of four that a thread of `add_squares` has in flight
constexpr int kRound = kLoads * kRunThreads * 4;  // values that its block reads at once

// A dense matrix as one row.
Tensor flat(const Tensor& matrix) { return {matrix.data, matrix.dtype, 1, matrix.rows * matrix.cols, 0}; }

__global__ void __launch_bounds__(kRunThreads)
    add_squares_kernel(const Tensor input, float scale, float* partial_sums, bool aligned) {
  admit_successor();
  await_predecessor();
  float sum = 0;
  for (int64_t first = int64_t{blockIdx.x} * kRound; first < input.cols; first += int64_t{gridDim.x} * kRound) {
    const int count = min(input.cols - first, int64_t{kRound});
    Run<float, 4> runs[kLoads];
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int offset = (load * kRunThreads + threadIdx.x) * 4;
      runs[load] = load_run<4>(row_of<float>(input, 0) + first + offset, count - offset, aligned);
    }
    float round_sum = 0;
#pragma unroll
    for (int i = 0; i < kLoads * 4; ++i) {
      const float scaled = runs[i / 4][i % 4] * scale;
      round_sum += scaled * scaled;
    }
    sum += round_sum;
  }
  sum = reduce_block<kRunThreads>(sum, Sum());
  if (threadIdx.x == 0) partial_sums[blockIdx.x] += sum;
}

template <typename T>
__global__ void __launch_bounds__(kRunThreads)
    adam_kernel(const AdamOp op, const AdamRule rule, bool aligned, bool overlaps) {
  constexpr bool kSplitsMaster = std::is_same_v<T, bf16>;
  constexpr bool kHasMaster = std::is_same_v<T, f16>;
  const Place<4> place(op.weights, aligned);
  if (!overlaps) await_predecessor();
  admit_successor();
  if (place.count == 0) return;
  const auto gradient = place.load<float>(op.gradient);
  auto first_moment = place.load<float>(op.first_moment);
  auto second_moment = place.load<float>(op.second_moment);
  auto masters = place.load<float>(kHasMaster ? op.master_parts : op.weights, !kSplitsMaster);
  auto uppers = place.load<uint16_t>(op.weights, kSplitsMaster);
  auto differences = place.load<int16_t>(op.master_parts, kSplitsMaster);
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    float& master = masters.values[i];
    if constexpr (kSplitsMaster) master = master_of(uppers.values[i], differences.values[i]);
    rule.step(gradient[i], master, first_moment.values[i], second_moment.values[i]);
    differences.values[i] = difference_of(master, __nv_bfloat16_raw(static_cast<bf16>(master)).x);
  }
  place.store<float>(op.first_moment, first_moment);
  place.store<float>(op.second_moment, second_moment);
  place.store<T>(op.weights, masters);
  if constexpr (kSplitsMaster) place.store<int16_t>(op.master_parts, differences);
  if constexpr (kHasMaster) place.store<float>(op.master_parts, masters);
  if (blockIdx.x == 0 && threadIdx.x == 0) await_predecessor();  // so that the kernels still end in order
}

}  // namespace

void add_squares(Queue& queue, const Tensor& input, float scale, const Tensor& partial_sums) {
  const Tensor values = flat(input);
  launch(queue, add_squares_kernel, std::min(ceil_div(values.cols, kRound), partial_sums.cols), kRunThreads, 0, values,
         scale, partial_sums.row<float>(), rows_aligned(values));
}

void adam(Queue& queue, const AdamOp& op, bool overlaps) {
  AdamOp rows = op;
  bool aligned = true;
  for (Tensor* tensor : {&rows.weights, &rows.master_parts, &rows.gradient, &rows.first_moment, &rows.second_moment}) {
    *tensor = flat(*tensor);
    aligned = aligned && rows_aligned(*tensor);
  }
  queue.has_written_weights = false;  // Adam itself reads nothing early that the kernel before it writes
  with_type(op.weights.dtype, [&]<typename T>(T) {
    launch(queue, adam_kernel<T>, blocks_for_runs<4>(rows.weights), kRunThreads, 0, rows, AdamRule(op), aligned,
           overlaps);
  });
  queue.has_written_weights = true;
}

}  // namespace partita::cuda
