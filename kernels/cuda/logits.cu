// The logits' cap, the loss's running summary of them, with a block for each row, and their gradient.
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/training_launchers.h"
#include "kernels/formulas.h"

namespace partita::cuda {
namespace {

constexpr int kLoads = 4;  // runs that a thread has in flight

__global__ void __launch_bounds__(kRunThreads) cap_kernel(const Tensor logits, float limit, bool aligned) {
  admit_successor();
  const Place<kRunOf<float>> place(logits, aligned);
  await_predecessor();
  if (place.count == 0) return;
  auto run = place.load<float>(logits);
#pragma unroll
  for (float& logit : run.values) logit = limit * tanhf(logit / limit);
  place.store<float>(logits, run);
}

// One pass: each thread keeps its sum relative to the largest logit that it has seen. The order of the sums follows
// from the range's width alone.
template <typename T, int kThreads>
__global__ void __launch_bounds__(kThreads) fold_logits_kernel(const __grid_constant__ FoldLogitsOp op, bool aligned) {
  constexpr int kSize = kRunOf<float>;
  admit_successor();
  await_predecessor();
  const float* logits = row_of<float>(op.logits, blockIdx.x);
  auto* stored = reinterpret_cast<LogitSummary*>(row_of<float>(op.summaries, blockIdx.x));
  const LogitSummary before = op.first_id == 0 ? LogitSummary{kNoScore} : *stored;
  const int width = op.logits.cols;
  // Calls `body(first, values)` for each of this thread's batches of runs. Run i starts at id first + i * kThreads *
  // kSize.
  const auto each_batch = [&](auto body) {
    for (int first = threadIdx.x * kSize; first < width; first += kLoads * kThreads * kSize) {
      Run<float, kSize> runs[kLoads];
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        const int id = first + load * kThreads * kSize;
        runs[load] = load_run<kSize>(logits + id, width - id, aligned);
      }
      if (op.temperature != 1) {
#pragma unroll
        for (int i = 0; i < kLoads * kSize; ++i) runs[i / kSize].values[i % kSize] /= op.temperature;
      }
      body(first, runs);
    }
  };

  float seen = before.maximum;
  float sum = 0;
  float weighted_sum = 0;
  float total = 0;
  each_batch([&](int first, Run<float, kSize>(&runs)[kLoads]) {
    float largest = seen;
#pragma unroll
    for (int i = 0; i < kLoads * kSize; ++i) {
      float& value = runs[i / kSize].values[i % kSize];
      total += value;
      if (i / kSize * kThreads * kSize + i % kSize >= width - first) value = 2 * kNoScore;
      largest = fmaxf(largest, value);
    }
    const float decay = power_of_two((seen - largest) * kLog2E);
    weighted_sum = decay * fmaf(seen - largest, sum, weighted_sum);
    sum = __fmul_rn(sum, decay);
    seen = largest;
#pragma unroll
    for (int i = 0; i < kLoads * kSize; ++i) {
      const float below = runs[i / kSize][i % kSize] - seen;
      const float power = power_of_two(below * kLog2E);
      sum += power;
      weighted_sum = fmaf(power, below, weighted_sum);
    }
  });
  const float maximum = reduce_block<kThreads>(seen, Maximum());
  weighted_sum = reduce_block<kThreads>(expf(seen - maximum) * fmaf(seen - maximum, sum, weighted_sum), Sum());
  sum = reduce_block<kThreads>(__fmul_rn(sum, expf(seen - maximum)), Sum());
  total = reduce_block<kThreads>(total, Sum());

  if (threadIdx.x == 0) {
    const int64_t label = op.labels.rows > 0 ? *row_of<int32_t>(op.labels, blockIdx.x) - op.first_id : -1;
    const float drop = before.maximum - maximum;
    sum = fmaf(before.sum, expf(drop), sum);
    weighted_sum += expf(drop) * fmaf(drop, before.sum, before.weighted_sum);
    *stored = {maximum,
               sum,
               logf(sum),
               label >= 0 && label < width ? logits[label] / op.temperature : before.label_logit,
               before.total + total,
               weighted_sum};
    if (op.shifts.rows > 0) *row_of<float>(op.shifts, blockIdx.x) = maximum;
  }
  if (op.kept.rows == 0) return;
  each_batch([&](int first, const Run<float, kSize>(&runs)[kLoads]) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int id = first + load * kThreads * kSize;
      Run<T, kSize> kept;
#pragma unroll
      for (int i = 0; i < kSize; ++i) kept.values[i] = static_cast<T>(runs[load][i] - maximum);
      store_run(row_of<T>(op.kept, blockIdx.x) + id, kept, width - id, aligned);
    }
  });
}

// A block takes kLoads runs for each thread, in one row.
template <typename T>
__global__ void __launch_bounds__(kRunThreads)
    logit_gradient_kernel(const __grid_constant__ LogitGradientOp op, bool aligned) {
  constexpr int kSize = kRunOf<T>;
  admit_successor();
  const FoldLogitsOp& folded = op.folded;
  const int width = op.gradient.cols;
  const auto blocks_in_row = static_cast<unsigned>(ceil_div(width, kLoads * kRunThreads * kSize));
  const int row = blockIdx.x / blocks_in_row;
  const auto col_of = [&](int load) {
    return static_cast<int>((blockIdx.x % blocks_in_row * kLoads + load) * kRunThreads + threadIdx.x) * kSize;
  };
  await_predecessor();
  const float kept_shift = *row_of<float>(folded.shifts, row);
  uint4 bits[kLoads];  // so that nothing waits for one load before the next starts
  auto& kept = reinterpret_cast<Run<T, kSize>(&)[kLoads]>(bits);
  const auto kept_at = [&](int load) { return row_of<T>(folded.kept, row) + col_of(load); };
  if (folded.kept.rows > 0 && aligned && width % kSize == 0) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load)
      bits[load] = col_of(load) < width ? *reinterpret_cast<const uint4*>(kept_at(load)) : uint4();
  } else if (folded.kept.rows > 0) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load)
      kept[load] = load_run<kSize>(kept_at(load), width - col_of(load), aligned);
  } else {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const auto logits =
          load_run<kSize>(row_of<float>(folded.logits, row) + col_of(load), width - col_of(load), aligned);
#pragma unroll
      for (int i = 0; i < kSize; ++i)
        kept[load].values[i] =
            static_cast<T>((folded.temperature != 1 ? logits[i] / folded.temperature : logits[i]) - kept_shift);
    }
  }
  const auto summary = *reinterpret_cast<const LogitSummary*>(row_of<float>(folded.summaries, row));
  const float shift = kept_shift - summary.maximum;
  const auto label = static_cast<int>(*row_of<int32_t>(folded.labels, row) - folded.first_id);
  const LogitSlopes slopes(*reinterpret_cast<const LabelWeight*>(row_of<float>(op.weights, row)), summary,
                           op.vocabulary);
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    Run<float, kSize> run;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      run.values[i] = slopes.gain * __expf(kept[load][i] + shift) - slopes.everywhere;
      if (col_of(load) + i == label) run.values[i] -= slopes.at_label;
    }
    if (op.cap > 0) {
#pragma unroll
      for (int i = 0; i < kSize; ++i)
        run.values[i] *= slope_of_cap((kept[load][i] + kept_shift) * folded.temperature, op.cap);
    }
    store_run(row_of<T>(op.gradient, row) + col_of(load), rounded<T>(run), width - col_of(load), aligned);
  }
}

}  // namespace

void cap(Queue& queue, const Tensor& logits, float limit) {
  launch(queue, cap_kernel, blocks_for_runs<kRunOf<float>>(logits), kRunThreads, 0, logits, limit,
         rows_aligned(logits));
}

void fold_logits(Queue& queue, const FoldLogitsOp& op) {
  const bool is_short = op.logits.bytes() / op.logits.rows <= 32768;
  with_type(op.kept.dtype, [&]<typename T>(T) {
    launch(queue, is_short ? fold_logits_kernel<T, 128> : fold_logits_kernel<T, 512>, op.logits.rows,
           is_short ? 128 : 512, 0, op, all_aligned(op.logits, op.kept));
  });
}

void logit_gradient(Queue& queue, const LogitGradientOp& op) {
  with_type(op.gradient.dtype, [&]<typename T>(T) {
    launch(queue, logit_gradient_kernel<T>,
           op.gradient.rows * ceil_div(op.gradient.cols, kLoads * kRunThreads * kRunOf<T>), kRunThreads, 0, op,
           all_aligned(op.folded.logits, op.folded.kept, op.gradient));
  });
}

}  // namespace partita::cuda
