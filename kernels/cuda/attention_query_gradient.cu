// The first pass of attention's backward on tensor cores: the gradients of the queries and of the bias.
#include "kernels/cuda/attention_gradient.cuh"
#include "kernels/cuda/attention_panels.cuh"

namespace partita::cuda {
namespace {

using namespace warpgroup;

// A warp's 16 rows as 8: row r + 8 is moved 8 columns to the left and added to row r, which keeps its diagonals.
constexpr int kFold = AttentionScratch::kStrip / 2;
using Folded = float[kFold][kFold + kSide];

template <typename T, int kPanels>
struct Shared {
  Panel queries[kPanels];
  Panel output_gradients[kPanels];
  typename KeyStream<T, kPanels>::Stage stages[2];
};

// `first_distance` is from the warp's first query to the first key.
__device__ void add_diagonals(DistanceSums& sums, const Sums& gradients, int first_distance, Folded& folded) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int i = 0; i <= Sums::kCount; i += 4) {
    const auto both = [&](int at) {
      return (i > 0 ? gradients[at - 4] : 0) + (i < Sums::kCount ? gradients[at + 2] : 0);
    };
    *reinterpret_cast<float2*>(&folded[lane / 4][Sums::col(i)]) = {both(i), both(i + 1)};
  }
  __syncwarp();
#pragma unroll
  for (int first = 1 - kFold; first < kFold + kSide; first += kWarp) {
    const int top = first + lane;
    float sum = 0;
#pragma unroll
    for (int row = 0; row < kFold; ++row) {
      if (top + row >= 0 && top + row < kFold + kSide) sum += folded[row][top + row];
    }
    if (top < kFold + kSide) sums.add(first_distance + top - kFold, sum);
  }
}

// A query past the sequence's end gets weights of zero.
template <typename T, int kPanels>
__device__ Softmax softmax_of(const BackwardPass& pass, const QueryTile& tile, int query) {
  const AttentionOp& op = pass.forward;
  const bool exists = query < tile.queries.count;
  const T* output = HeadRows<T>(op.output, tile.queries, tile.head, op.heads.size)[query];
  const T* gradient = HeadRows<T>(pass.output_gradient, tile.queries, tile.head, op.heads.size)[query];
  const float log_sum = exists ? row_of<float>(op.log_sums, tile.queries.start + query)[tile.head] * kLog2E : INFINITY;
  float dot = 0;
#pragma unroll
  for (int first = 0; first < kPanels * kSide; first += 32) {
    const int col = first + threadIdx.x % 4 * 8;
    const auto load = [&](const T* row) {
      return exists && col < op.heads.size ? *reinterpret_cast<const uint4*>(row + col) : uint4();
    };
    const uint4 left = load(output);
    const uint4 right = load(gradient);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      dot += reinterpret_cast<const Eight<T>&>(left)[i] * reinterpret_cast<const Eight<T>&>(right)[i];
    }
  }
  return {log_sum, reduce_lanes<4>(dot, Sum())};
}

template <typename T, int kPanels>
__global__ void __launch_bounds__(kThreads, kPanels == 1 ? 3 : 4 / kPanels)
    query_gradient_mma_kernel(const BackwardPass pass) {
  admit_successor();
  await_predecessor();
  const AttentionOp& op = pass.forward;
  const QueryTile tile = QueryTile::of_block(op);
  if (tile.empty()) return;

  auto& shared = shared_after<T, Shared<T, kPanels>>(op.bias);
  const auto own = [&](const Tensor& all) { return HeadRows<T>(all, tile.queries, tile.head, op.heads.size); };
  start_staging(shared.queries, own(op.queries), tile.first);
  start_staging(shared.output_gradients, own(pass.output_gradient), tile.first);
  const KeyStream<T, kPanels> stream(op, tile, shared.stages);
  const Softmax softmaxes[2] = {softmax_of<T, kPanels>(pass, tile, tile.first + Sums::row(0)),
                                softmax_of<T, kPanels>(pass, tile, tile.first + Sums::row(1))};
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = tile.first + Sums::row(half);
    if (Sums::col(0) == 0 && query < tile.queries.count) {
      pass.softmaxes_of(tile.queries, tile.head)[query] = softmaxes[half];
    }
  }
  const HeadBias<T> bias(op.bias, tile.head);
  const QueryDropout dropout(op.dropout, tile);
  const float scale = op.heads.score_scale;
  const float inverse_scale = 1 / scale;
  const int warp = threadIdx.x / kWarp;
  const int first_of_warp = tile.first + warp * AttentionScratch::kStrip;
  const bool sums_distances = pass.wants_bias_gradient() && first_of_warp < tile.queries.count;
  DistanceSums distance_sums(pass, tile, first_of_warp);

  Sums results[kPanels] = {};
  for (int first_key = stream.first(); first_key < stream.end(); first_key += kSide) {
    auto& stage = stream.await(first_key);
    Sums weights;
    Sums gradients;
    start_dots<T>(weights, shared.queries, stage.keys);
    start_dots<T>(gradients, shared.output_gradients, stage.values);
    stream.fetch(first_key + kSide);
    finish_products<1>(weights);
    adjust_scores(weights, tile, first_key, bias, inverse_scale, op.heads.cap);
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      weights[i] = power_of_two(weights[i] * (scale * kLog2E) - softmaxes[Sums::half(i)].log_sum);
    }
    pin(weights);  // made while the second product runs
    finish_products(gradients);
    if (op.dropout.exists()) dropout.apply(gradients, first_key);
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      gradients[i] = weights[i] * (gradients[i] - softmaxes[Sums::half(i)].mean_gradient);
    }
    if (op.heads.cap > 0) {
#pragma unroll
      for (int i = 0; i < Sums::kCount; ++i)
        gradients[i] *= ScoreCap::slope_at(weights[i], softmaxes[Sums::half(i)].log_sum, op.heads.cap);
    }
    Factor score_gradients = narrow<T>(gradients);
    start_adding<T>(results, score_gradients, stage.keys);
    finish_products(results);
    if (pass.wants_bias_gradient()) {
      __syncthreads();  // the stage is now spare
      static_assert(sizeof(Folded) * kThreads / kWarp <= sizeof(stage));
      Folded& folded = reinterpret_cast<Folded*>(&stage)[warp];
      if (sums_distances) add_diagonals(distance_sums, gradients, first_key - first_of_warp, folded);
    }
  }

  if (sums_distances) distance_sums.finish();
  store_rows(own(pass.query_gradient), tile.first, results, {scale, scale}, shared.queries);
}

template <typename T, int kPanels>
void launch_pass(Queue& queue, const BackwardPass& pass) {
  launch_spread_tiles<QueryTile>(queue, query_gradient_mma_kernel<T, kPanels>, pass.forward, kThreads,
                                 shared_bytes<T, Shared<T, kPanels>, kBackwardPanels * kPanels>(pass.forward.bias),
                                 pass);
}

}  // namespace

void pass_over_queries_on_tensor_cores(Queue& queue, const BackwardPass& pass) {
  with_panels(pass.forward.memory.keys.dtype, pass.forward.heads,
              [&]<typename T, typename Panels>(T, Panels) { launch_pass<T, Panels::value>(queue, pass); });
}

}  // namespace partita::cuda
