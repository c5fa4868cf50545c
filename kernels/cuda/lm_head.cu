// The LM head for many rows, on Hopper. A tile is one segment wide, so its logits are folded in the registers where
// they were summed, and reach memory only in 16 bits, if training keeps them.
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/large_tiles.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/logit_segments.cuh"

namespace partita::cuda {
namespace {

using namespace large_tiles;

static_assert(kCols == LogitFold::kSegment);
constexpr int kSummaryWidth = sizeof(SegmentSummary) / sizeof(float);
constexpr int kMergedRows = 8;  // of a block

struct Arguments {
  Product product;
  Tensor bias;
  LogitFold fold;
  Tensor segments;  // fp32, a row's SegmentSummary after another
  int width;
};

__device__ inline SegmentSummary* segments_of(const Tensor& segments, int64_t row) {
  return reinterpret_cast<SegmentSummary*>(row_of<float>(segments, row));
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <typename T>
class Folder {
  using Held = HeldTile<T, 1>;

 public:
  static constexpr int kPieces = Held::kPieces;

  __device__ explicit Folder(const Arguments& op) : op_(op) {}

  __device__ void expect(Corner corner) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = corner.row + Sums::row(half);
      labels_[half] = has_sums() && row < op_.segments.rows ? label_col(op_.fold, row, op_.width) : -1;
    }
  }

  __device__ void start(Sums (&sums)[kPanels], Corner corner) {
    corner_ = corner;
    if (op_.bias.rows > 0) add_bias(sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = corner.row + Sums::row(half);
      const auto logit = [&](int i) -> float& { return flat(sums)[i / 2 * 4 + 2 * half + i % 2]; };
      if (const int label = labels_[half] - corner.col; label >= 0 && label < kCols) {
#pragma unroll
        for (int i = 0; i < kLaneLogits; ++i) {
          if (segment_col(i) == label) summary_of(op_.fold, row).label_logit = logit(i);
        }
      }
      const SegmentSummary summary = SegmentSummary::of(logit, op_.width - corner.col, has_sums());
      if (threadIdx.x % kSegmentLanes != 0 || row >= op_.segments.rows) continue;
      if (has_sums()) segments_of(op_.segments, row)[corner.col / kCols] = summary;
      if (op_.fold.kept.rows > 0) row_of<float>(op_.fold.shifts, row)[corner.col / kCols] = summary.maximum;
    }
    held_.hold(sums, [](float sum, int /*col*/) { return sum; });
  }

  __device__ void finish(int piece) const {
    const Tensor& kept = op_.fold.kept;
    if (kept.rows == 0) return;
    Eight<T> logits[1];
    held_.take(piece, logits);
    const int row = corner_.row + Held::place_of(piece).row;
    const int col = corner_.col + Held::place_of(piece).col;
    if (row < kept.rows && col < kept.cols) store_eight(row_of<T>(kept, row) + col, logits[0], 8, true);
  }

 private:
  __device__ bool has_sums() const { return op_.fold.summaries.rows > 0; }

  __device__ void add_bias(Sums (&sums)[kPanels]) const {
#pragma unroll
    for (int i = 0; i < kLaneLogits; ++i) {
      const auto bias =
          static_cast<float>(__ldg(row_of<T>(op_.bias, 0) + min(corner_.col + segment_col(i), op_.width - 1)));
#pragma unroll
      for (int half = 0; half < 2; ++half) flat(sums)[i / 2 * 4 + 2 * half + i % 2] += bias;
    }
  }

  const Arguments& op_;
  Held held_;
  Corner corner_;
  int labels_[2];  // of the next tile's rows, as `label_col` gives them
};

#endif

template <typename T>
__global__ void __launch_bounds__(kBlockThreads, 1) linear_logits_kernel(const __grid_constant__ Arguments op) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  Pipeline<T, By::rows, By::rows>::run(op.product, [&](auto& pipeline) {
    Folder<T> folder(op);
    finish_in_pieces(op.product, pipeline, folder);
  });
#endif
}

__global__ void __launch_bounds__(kMergedRows* kWarp)
    merge_segments_kernel(const Tensor segments, int width, const __grid_constant__ LogitFold fold) {
  admit_successor();
  await_predecessor();
  const int64_t row = blockIdx.x * kMergedRows + threadIdx.x / kWarp;
  if (row < segments.rows) merge_segments(segments_of(segments, row), width, fold, row);
}

}  // namespace

bool try_lm_head(Queue& queue, const Tensor& weight, const LmHeadOp& op) {
  constexpr double kTerms = 800;  // what writing the logits and reading them again would cost
  if (!queue.gpu.has_wgmma() || weight.dtype == DType::f32 || weight.cols % kSide != 0 ||
      weight.cols > kRunTerms<bf16> || op.cap > 0 || op.fold.temperature != 1 || op.second_fold ||
      op.fold.kept.cols % 8 != 0 || !all_aligned(weight, op.features, op.fold.kept) ||
      !Product::pays(queue.gpu, op.features.rows, weight.rows, weight.cols, kTerms)) {
    return false;
  }
  const auto width = static_cast<int>(weight.rows);
  const int64_t summary_width = LogitFold::segments(width) * kSummaryWidth;
  for_each_part(op.features.rows, op.scratch.cols / summary_width, [&](int64_t first, int64_t rows) {
    const Arguments arguments{
        {Factors::of_linear(op.features.slice_rows(first, rows), weight, 1), {nullptr, DType::f32, rows, width}},
        op.bias,
        op.fold.slice_rows(first, rows),
        op.scratch.reshaped(rows, summary_width),
        width};
    with_narrow_type(weight.dtype, [&]<typename T>(T) { launch_product(queue, linear_logits_kernel<T>, arguments); });
    if (op.fold.summaries.empty()) return;
    launch(queue, merge_segments_kernel, ceil_div(rows, kMergedRows), kMergedRows * kWarp, 0, arguments.segments, width,
           arguments.fold);
  });
  return true;
}

}  // namespace partita::cuda
