// The logits' cap, the loss's running summary of them, with a block for each row, and their gradient.
#include "kernels/cuda/elementwise.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/logit_segments.cuh"
#include "kernels/cuda/training_launchers.h"
#include "kernels/formulas.h"

namespace partita::cuda {
namespace {

constexpr int kLoads = 4;  // runs that a thread has in flight
constexpr int kMostFoldThreads = 512;
constexpr int kWarpSegments = kWarp / kSegmentLanes;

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

template <typename T>
__global__ void __launch_bounds__(kMostFoldThreads)
    fold_logits_kernel(const Tensor all, const __grid_constant__ LogitFold fold, bool aligned) {
  extern __shared__ SegmentSummary segments[];
  admit_successor();
  await_predecessor();
  const int row = blockIdx.x;
  const int width = all.cols;
  const float* logits = row_of<float>(all, row);
  const bool has_sums = fold.summaries.rows > 0;
  for (int start = threadIdx.x / kWarp * kWarpSegments; start * LogitFold::kSegment < width;
       start += blockDim.x / kSegmentLanes) {
    const int segment = start + threadIdx.x % kWarp / kSegmentLanes;
    const int first = segment * LogitFold::kSegment;
    const int count = width - first;
    Run<float, 2> pairs[kLaneLogits / 2];
    // Loads overlap only if no branch lies between them.
    const auto each_pair = [&](auto body) {
      const auto run = [&](bool is_whole) {
#pragma unroll
        for (int i = 0; i < kLaneLogits; i += 2)
          body(pairs[i / 2], first + segment_col(i), is_whole ? 2 : count - segment_col(i), is_whole);
      };
      aligned&& count >= LogitFold::kSegment ? run(true) : run(false);
    };
    each_pair([&](Run<float, 2>& pair, int col, int left, bool is_whole) {
      pair = load_run<2>(logits + col, left, is_whole);
    });
    const auto logit = [&](int i) -> float& { return pairs[i / 2].values[i % 2]; };
    if (fold.temperature != 1) {
#pragma unroll
      for (int i = 0; i < kLaneLogits; ++i) logit(i) /= fold.temperature;
    }
    const SegmentSummary summary = SegmentSummary::of(logit, count, has_sums);
    const bool leads = count > 0 && threadIdx.x % kSegmentLanes == 0;
    if (leads) segments[segment] = summary;
    if (fold.kept.rows == 0) continue;
    if (leads) row_of<float>(fold.shifts, row)[segment] = summary.maximum;
    each_pair([&](const Run<float, 2>& pair, int col, int left, bool is_whole) {
      store_run(row_of<T>(fold.kept, row) + col, rounded<T>(pair), left, is_whole);
    });
  }
  if (!has_sums) return;
  if (const int label = label_col(fold, row, width); threadIdx.x == 0 && label >= 0)
    summary_of(fold, row).label_logit = logits[label] / fold.temperature;
  __syncthreads();
  if (threadIdx.x < kWarp) merge_segments(segments, width, fold, row);
}

// A block takes kLoads runs for each thread, in one row.
template <typename T>
__global__ void __launch_bounds__(kRunThreads)
    logit_gradient_kernel(const __grid_constant__ LogitGradientOp op, bool aligned) {
  constexpr int kSize = kRunOf<T>;
  admit_successor();
  const LogitFold& folded = op.folded;
  const int width = folded.kept.cols;
  const auto blocks_in_row = static_cast<unsigned>(ceil_div(width, kLoads * kRunThreads * kSize));
  const int row = block_from_last() / blocks_in_row;
  const auto col_of = [&](int load) {
    return static_cast<int>((blockIdx.x % blocks_in_row * kLoads + load) * kRunThreads + threadIdx.x) * kSize;
  };
  await_predecessor();
  uint4 bits[kLoads];  // so that nothing waits for one load before the next starts
  auto& kept = reinterpret_cast<Run<T, kSize>(&)[kLoads]>(bits);
  const auto kept_at = [&](int load) { return row_of<T>(folded.kept, row) + col_of(load); };
  if (aligned && width % kSize == 0) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load)
      bits[load] = col_of(load) < width ? *reinterpret_cast<const uint4*>(kept_at(load)) : uint4();
  } else {
#pragma unroll
    for (int load = 0; load < kLoads; ++load)
      kept[load] = load_run<kSize>(kept_at(load), width - col_of(load), aligned);
  }
  float shifts[kLoads];
#pragma unroll
  for (int load = 0; load < kLoads; ++load)
    shifts[load] = row_of<float>(folded.shifts, row)[min(col_of(load), width - 1) / LogitFold::kSegment];
  const LogitSummary summary = summary_of(folded, row);
  const auto label = static_cast<int>(*row_of<int32_t>(folded.labels, row) - folded.first_id);
  const LogitSlopes slopes(*reinterpret_cast<const LabelWeight*>(row_of<float>(op.weights, row)), summary,
                           op.vocabulary);
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    Run<float, kSize> run;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      run.values[i] = slopes.gain * __expf(kept[load][i] + (shifts[load] - summary.maximum)) - slopes.everywhere;
      if (col_of(load) + i == label) run.values[i] -= slopes.at_label;
    }
    if (op.cap > 0) {
#pragma unroll
      for (int i = 0; i < kSize; ++i)
        run.values[i] *= slope_of_cap((kept[load][i] + shifts[load]) * folded.temperature, op.cap);
    }
    store_run(kept_at(load), rounded<T>(run), width - col_of(load), aligned);
  }
}

}  // namespace

void cap(Queue& queue, const Tensor& logits, float limit) {
  launch(queue, cap_kernel, blocks_for_runs<kRunOf<float>>(logits), kRunThreads, 0, logits, limit,
         rows_aligned(logits));
}

void fold_logits(Queue& queue, const Tensor& logits, const LogitFold& fold) {
  const int64_t segments = LogitFold::segments(logits.cols);
  // A few rows finish soonest on many threads. With many rows, some blocks load while others compute.
  const int64_t most_threads = logits.rows <= queue.gpu.multiprocessors ? kMostFoldThreads : 4 * kWarp;
  const int64_t warps = ceil_div(segments, kWarpSegments);
  const int64_t threads = ceil_div(warps, ceil_div(warps * kWarp, most_threads)) * kWarp;
  with_type(fold.kept.dtype, [&]<typename T>(T) {
    const size_t bytes = segments * sizeof(SegmentSummary);
    reserve_shared(fold_logits_kernel<T>, bytes);
    launch(queue, fold_logits_kernel<T>, logits.rows, threads, bytes, logits, fold, all_aligned(logits, fold.kept));
  });
}

void logit_gradient(Queue& queue, const LogitGradientOp& op) {
  const Tensor& kept = op.folded.kept;
  with_type(kept.dtype, [&]<typename T>(T) {
    launch(queue, logit_gradient_kernel<T>, kept.rows * ceil_div(kept.cols, kLoads * kRunThreads * kRunOf<T>),
           kRunThreads, 0, op, rows_aligned(kept));
  });
}

}  // namespace partita::cuda
