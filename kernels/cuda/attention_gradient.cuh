#pragma once

#include "kernels/attention_scratch.h"
#include "kernels/cuda/attention_tile.cuh"

// Every gradient is summed in a fixed order, so the same inputs give the same bits. Most kernels make the weights twice
// for that: in a pass over tiles of queries, and then in one over tiles of keys.
namespace partita::cuda {

// What an earlier kernel leaves of each softmax for the pass over keys.
struct alignas(8) Softmax {
  float log_sum;        // in base 2 on tensor cores
  float mean_gradient;  // of the weights, under the weights; the same as output . output_gradient
};

// An operation with its scratch divided up.
struct BackwardPass : AttentionBackwardOp {
  explicit BackwardPass(const AttentionBackwardOp& op)
      : AttentionBackwardOp(op),
        softmaxes(AttentionScratch(forward).softmaxes(scratch)),
        distance_sums(AttentionScratch(forward).distance_sums(scratch)),
        tile_sums(AttentionScratch(forward).tile_sums(scratch)),
        counts(AttentionScratch(forward).counts(scratch)) {}

  __device__ Softmax* softmaxes_of(const SequenceRows& queries, int head) const {
    return reinterpret_cast<Softmax*>(row_of<float>(softmaxes, head)) + queries.start;
  }
  constexpr bool wants_bias_gradient() const { return bias_gradient.rows > 0; }

  Tensor softmaxes;
  Tensor distance_sums;
  Tensor tile_sums;
  Tensor counts;
};

// The gradient of one head's bias at each distance, from one strip of queries. One warp makes it, from zeros.
class DistanceSums {
 public:
  template <typename Tile>
  __device__ DistanceSums(const BackwardPass& pass, const Tile& tile, int first_query)
      : reach_(pass.forward.bias.max_distance()) {
    const int64_t strip = AttentionScratch::first_strip(tile.sequence, tile.queries.start + tile.skipped) +
                          (first_query - tile.skipped) / AttentionScratch::kStrip;
    centre_ = row_of<float>(pass.distance_sums, strip * pass.forward.heads.count + tile.head) + reach_;
  }

  // A strip meets a distance in at most two tiles of keys, and two terms have the same sum in either order.
  __device__ void add(int distance, float sum) {
    if (distance <= -reach_) {
      before_ += sum;
    } else if (distance >= reach_) {
      after_ += sum;
    } else {
      atomicAdd(centre_ + distance, sum);
    }
  }

  __device__ void finish() const {
    const float before = reduce_lanes(before_, Sum());
    const float after = reduce_lanes(after_, Sum());
    if (threadIdx.x % kWarp != 0) return;
    centre_[-reach_] += before;
    centre_[reach_] += after;
  }

 private:
  int reach_;
  float* centre_;
  float before_ = 0;
  float after_ = 0;
};

// For an operation that `fits_panels`.
void pass_over_queries_on_tensor_cores(Queue& queue, const BackwardPass& pass);
void pass_over_keys_on_tensor_cores(Queue& queue, const BackwardPass& pass);

// For one that `suits_hopper`. The first fills the softmaxes and zeroes the counts, which the others need. The second
// takes heads of up to 128, and the third wider ones.
void prepare_softmaxes(Queue& queue, const BackwardPass& pass);
void pass_once_on_hopper(Queue& queue, const BackwardPass& pass);
void pass_twice_on_hopper(Queue& queue, const BackwardPass& pass);

}  // namespace partita::cuda
