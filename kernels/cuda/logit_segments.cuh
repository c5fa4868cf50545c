// How a row of logits is folded. Four neighbouring lanes sum each segment, holding it as they would hold a matmul's
// sums, and a warp then merges the segments. The bits are thus the same whether or not the logits pass through memory.
#pragma once

#include "core/logit_ops.h"
#include "kernels/cuda/common.cuh"

namespace partita::cuda {

constexpr int kSegmentLanes = 4;
constexpr int kLaneLogits = LogitFold::kSegment / kSegmentLanes;

// Where a lane's logit `i` lies in its segment.
__device__ inline int segment_col(int i) { return i / 2 * 8 + static_cast<int>(threadIdx.x % 4) * 2 + i % 2; }

// As in LogitSummary.
struct alignas(16) SegmentSummary {
  // Whole warps call it. `logit(i)` is a lane's logit, and the segment has `count` of them. Each becomes its distance
  // from the largest. Without `has_sums`, only that largest is found.
  template <typename Logit>
  __device__ static SegmentSummary of(Logit logit, int count, bool has_sums) {
    const auto each = [&](auto body) {
#pragma unroll
      for (int i = 0; i < kLaneLogits; ++i) body(logit(i), i);
    };
    const auto fill_rest = [&](float filler) {
      if (count < LogitFold::kSegment) each([&](float& x, int i) { x = segment_col(i) < count ? x : filler; });
    };
    SegmentSummary own{kNoScore};
    if (has_sums) {
      fill_rest(0);
      each([&](float x, int /*i*/) { own.total += x; });
    }
    fill_rest(2 * kNoScore);
    each([&](float x, int /*i*/) { own.maximum = fmaxf(own.maximum, x); });
    own.maximum = reduce_lanes<kSegmentLanes>(own.maximum, Maximum());
    each([&](float& x, int /*i*/) { x -= own.maximum; });
    if (!has_sums) return own;
    each([&](float x, int /*i*/) {
      const float power = power_of_two(x * kLog2E);
      own.sum += power;
      own.weighted_sum = fmaf(power, x, own.weighted_sum);
    });
    return own.summed_over<kSegmentLanes>();
  }

  // Of lanes that have the same maximum.
  template <int kLanes>
  __device__ SegmentSummary summed_over() const {
    return {maximum, reduce_lanes<kLanes>(sum, Sum()), reduce_lanes<kLanes>(weighted_sum, Sum()),
            reduce_lanes<kLanes>(total, Sum())};
  }

  // `other` has no larger maximum.
  __device__ void add(const SegmentSummary& other) {
    const float drop = other.maximum - maximum;
    const float decay = expf(drop);
    sum = fmaf(decay, other.sum, sum);
    weighted_sum = fmaf(decay, fmaf(drop, other.sum, other.weighted_sum), weighted_sum);
    total += other.total;
  }

  float maximum;
  float sum;
  float weighted_sum;
  float total;
};

// Where a row's label lies in a range of `width` logits, or -1.
__device__ inline int label_col(const LogitFold& fold, int64_t row, int width) {
  const int64_t col = fold.labels.rows > 0 ? *row_of<int32_t>(fold.labels, row) - fold.first_id : -1;
  return col >= 0 && col < width ? static_cast<int>(col) : -1;
}

__device__ inline LogitSummary& summary_of(const LogitFold& fold, int64_t row) {
  return *reinterpret_cast<LogitSummary*>(row_of<float>(fold.summaries, row));
}

// A warp merges a row's segments into its summary, which already holds the label's logit if the range has that.
__device__ inline void merge_segments(const SegmentSummary* segments, int width, const LogitFold& fold, int64_t row) {
  const int lane = threadIdx.x % kWarp;
  LogitSummary& stored = summary_of(fold, row);
  const SegmentSummary before = fold.first_id == 0
                                    ? SegmentSummary{kNoScore}
                                    : SegmentSummary{stored.maximum, stored.sum, stored.weighted_sum, stored.total};
  SegmentSummary all{before.maximum};
  for (int i = lane; i * LogitFold::kSegment < width; i += kWarp) all.maximum = fmaxf(all.maximum, segments[i].maximum);
  all.maximum = reduce_lanes(all.maximum, Maximum());
  for (int i = lane; i * LogitFold::kSegment < width; i += kWarp) all.add(segments[i]);
  all = all.summed_over<kWarp>();
  all.add(before);
  __syncwarp();
  if (lane != 0) return;
  const float label_logit = fold.first_id == 0 && label_col(fold, row, width) < 0 ? 0 : stored.label_logit;
  stored = {all.maximum, all.sum, logf(all.sum), label_logit, all.total, all.weighted_sum};
}

}  // namespace partita::cuda
