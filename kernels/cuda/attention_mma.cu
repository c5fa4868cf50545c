// 16-bit attention on tensor cores. Each query keeps a running maximum and sum over tiles of keys.
#include "kernels/cuda/attention_panels.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

using namespace warpgroup;

template <typename T, int kPanels>
struct Shared {
  Panel queries[kPanels];
  typename KeyStream<T, kPanels>::Stage stages[2];
};

// The softmax of a thread's two queries, so far, in base 2.
struct RunningSoftmax {
  // Turns scores into weights, and brings the results so far to the same maximum.
  template <int kPanels>
  __device__ void fold(Sums& scores, float scale, Sums (&results)[kPanels]) {
    float largest[2] = {scores[0], scores[2]};
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) largest[Sums::half(i)] = fmaxf(largest[Sums::half(i)], scores[i]);
    float decay[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float new_maximum = fmaxf(maximum[half], reduce_lanes<4>(largest[half], Maximum()) * scale);
      decay[half] = power_of_two(maximum[half] - new_maximum);
      maximum[half] = new_maximum;
      total[half] *= decay[half];
    }
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      scores[i] = power_of_two(scores[i] * scale - maximum[Sums::half(i)]);
      total[Sums::half(i)] += scores[i];
#pragma unroll
      for (Sums& result : results) result[i] *= decay[Sums::half(i)];
    }
  }

  float maximum[2] = {kNoScore, kNoScore};
  float total[2] = {};  // of this thread's columns
};

template <typename T, int kPanels>
__global__ void __launch_bounds__(kThreads, kPanels > 1 ? 2
                                            : kHasWgmma ? 5
                                                        : 3) attention_mma_kernel(const AttentionOp op) {
  admit_successor();
  await_predecessor();
  const QueryTile tile = QueryTile::of_block(op);
  if (tile.empty()) return;

  auto& shared = shared_after<T, Shared<T, kPanels>>(op.bias);
  const auto own = [&](const Tensor& all) { return HeadRows<T>(all, tile.queries, tile.head, op.heads.size); };
  start_staging(shared.queries, own(op.queries), tile.first);
  const KeyStream<T, kPanels> stream(op, tile, shared.stages);
  const HeadBias<T> bias(op.bias, tile.head);
  const QueryDropout dropout(op.dropout, tile);
  const float inverse_scale = 1 / op.heads.score_scale;

  RunningSoftmax softmax;
  Sums results[kPanels] = {};
  for (int first_key = stream.first(); first_key < stream.end(); first_key += kSide) {
    const auto& stage = stream.await(first_key);
    Sums scores;
    start_dots<T>(scores, shared.queries, stage.keys);
    stream.fetch(first_key + kSide);
    finish_products(scores);
    adjust_scores(scores, tile, first_key, bias, inverse_scale);
    softmax.fold(scores, op.heads.score_scale * kLog2E, results);
    if (op.dropout.exists()) dropout.apply(scores, first_key);
    Factor weights = narrow<T>(scores);
    start_adding<T>(results, weights, stage.values);
    finish_products(results);
  }

  float scales[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = reduce_lanes<4>(softmax.total[half], Sum());
    const int query = tile.first + Sums::row(half);
    scales[half] = 1 / total;
    if (op.log_sums.rows > 0 && Sums::col(0) == 0 && query < tile.queries.count) {
      row_of<float>(op.log_sums, tile.queries.start + query)[tile.head] =
          (softmax.maximum[half] + __log2f(total)) * (1 / kLog2E);
    }
  }
  store_rows(own(op.output), tile.first, results, scales, shared.queries);
}

template <typename T, int kPanels>
void launch_attention(Queue& queue, const AttentionOp& op) {
  launch_tiles<QueryTile>(queue, attention_mma_kernel<T, kPanels>, op, kThreads,
                          shared_bytes<T, Shared<T, kPanels>, kForwardPanels * kPanels>(op.bias), op);
}

}  // namespace

bool try_attend_on_tensor_cores(Queue& queue, const AttentionOp& op) {
  if (!fits_panels(queue.gpu, kForwardPanels, op)) return false;
  with_narrow_type(op.output.dtype, [&]<typename T>(T) {
    op.heads.size <= kSide ? launch_attention<T, 1>(queue, op) : launch_attention<T, 2>(queue, op);
  });
  return true;
}

}  // namespace partita::cuda
