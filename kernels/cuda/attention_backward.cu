// Attention's backward in plain fp32 arithmetic, for any type and head size, and the gradients of the bias's table and
// the sinks.
#include "kernels/cuda/attention_gradient.cuh"
#include "kernels/cuda/attention_hopper.cuh"
#include "kernels/cuda/attention_plain.cuh"
#include "kernels/cuda/head_bias.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/formulas.h"

namespace partita::cuda {
namespace {

using namespace plain;
static_assert(kRows == AttentionScratch::kStrip);

// What a query's weight for a key came to, after dropout, and the gradient of their score.
struct Pairing {
  __device__ Pairing(float score, float cap, float dropped_gradient, float dropout_factor, const Softmax& softmax) {
    const float undropped = expf(score - softmax.log_sum);
    weight = undropped * dropout_factor;
    gradient = undropped * (dropped_gradient * dropout_factor - softmax.mean_gradient);
    if (cap > 0) gradient *= slope_of_cap(fmaxf(score, -cap), cap);
  }

  float weight;
  float gradient;
};

// `first_distance` is from the tile's first query to the first key.
__device__ void add_diagonals(DistanceSums& sums, const float (&gradients)[kWarpRows], int first_distance,
                              Staged& staged) {
  __syncthreads();
#pragma unroll
  for (int q = 0; q < kWarpRows; ++q) staged[first_of_warp() + q][threadIdx.x % kWarp] = gradients[q];
  __syncthreads();
  if (threadIdx.x >= kWarp) return;
  for (int diagonal = static_cast<int>(threadIdx.x) + 1 - kRows; diagonal < kWarp; diagonal += kWarp) {
    float sum = 0;
    for (int row = max(0, -diagonal); row < min(kRows, kWarp - diagonal); ++row) sum += staged[row][row + diagonal];
    sums.add(first_distance + diagonal, sum);
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) query_gradient_kernel(const BackwardPass pass) {
  __shared__ float queries[kMostSlices][kRows][kSlice];
  __shared__ float output_gradients[kMostSlices][kRows][kSlice];
  __shared__ Staged staged;
  admit_successor();
  await_predecessor();
  const AttentionOp& op = pass.forward;
  const auto tile = AttentionTile<kRows>::of_block(op);
  if (tile.empty()) return;

  const auto own = [&](const Tensor& all) { return HeadRows<T>(all, tile.queries, tile.head, op.heads.size); };
  const HeadRows<T> keys(op.memory.keys, tile.keys, tile.head / op.heads.group, op.heads.size);
  const HeadRows<T> values(op.memory.values, tile.keys, tile.head / op.heads.group, op.heads.size);
  const HeadBias<T> bias(op.bias, tile.head);
  const int lane = threadIdx.x % kWarp;
  const int first_query = tile.first + first_of_warp();
  stage_own(queries, own(op.queries), tile.first);
  stage_own(output_gradients, own(pass.output_gradient), tile.first);

  Softmax softmax[kWarpRows] = {};
#pragma unroll
  for (int q = 0; q < kWarpRows; ++q) {
    const int query = first_query + q;
    if (query >= tile.queries.count) continue;
    float dot = 0;
    for (int col = lane; col < op.heads.size; col += kWarp) {
      dot += static_cast<float>(own(op.output)[query][col]) * static_cast<float>(own(pass.output_gradient)[query][col]);
    }
    softmax[q] = {row_of<float>(op.log_sums, tile.queries.start + query)[tile.head], reduce_lanes(dot, Sum())};
    if (lane == 0) pass.softmaxes_of(tile.queries, tile.head)[query] = softmax[q];
  }

  float result[kWarpRows][kMostSlices * 2] = {};
  DistanceSums distance_sums(pass, tile, tile.first);
  const Range seen = tile.partners_of_any();
  for (int first_key = seen.first; first_key < seen.end; first_key += kWarp) {
    float dots[kWarpRows] = {};
    float gradients[kWarpRows] = {};
    add_dots(dots, queries, keys, first_key, staged);
    add_dots(gradients, output_gradients, values, first_key, staged);
#pragma unroll
    for (int q = 0; q < kWarpRows; ++q) {
      const int query = first_query + q;
      const int key = first_key + lane;
      const bool sees = query < tile.queries.count && tile.partners(query).holds(key);
      gradients[q] =
          Pairing(sees ? plain_score(dots[q], op.heads, bias(query, key)) : -INFINITY, op.heads.cap, gradients[q],
                  dropout_row(op.dropout, tile.queries, query, tile.head).factor(key), softmax[q])
              .gradient;
    }
    if (pass.wants_bias_gradient()) add_diagonals(distance_sums, gradients, first_key - tile.first, staged);
    add_partners(result, gradients, keys, first_key, staged);
  }

  if (pass.wants_bias_gradient() && threadIdx.x < kWarp) distance_sums.finish();
#pragma unroll
  for (int q = 0; q < kWarpRows; ++q) {
    store_row(own(pass.query_gradient), first_query + q, result[q], op.heads.score_scale);
  }
}

template <typename T>
__global__ void __launch_bounds__(kThreads) memory_gradient_kernel(const BackwardPass pass) {
  __shared__ float keys[kMostSlices][kRows][kSlice];
  __shared__ float values[kMostSlices][kRows][kSlice];
  __shared__ Staged staged;
  admit_successor();
  await_predecessor();
  const AttentionOp& op = pass.forward;
  const auto tile = AttentionTile<kRows, Side::keys>::of_block(op);
  if (tile.empty()) return;

  const auto own = [&](const Tensor& all) { return HeadRows<T>(all, tile.keys, tile.head, op.heads.size); };
  const int first_key = tile.first + first_of_warp();
  stage_own(keys, own(op.memory.keys), tile.first);
  stage_own(values, own(op.memory.values), tile.first);

  float key_result[kWarpRows][kMostSlices * 2] = {};
  float value_result[kWarpRows][kMostSlices * 2] = {};
  const Range seeing = tile.partners_of_any();
  for (int head = tile.head * op.heads.group; head < (tile.head + 1) * op.heads.group; ++head) {
    __syncthreads();
    const HeadBias<T> bias(op.bias, head);
    const HeadRows<T> queries(op.queries, tile.queries, head, op.heads.size);
    const HeadRows<T> output_gradients(pass.output_gradient, tile.queries, head, op.heads.size);
    for (int first_query = seeing.first; first_query < seeing.end; first_query += kWarp) {
      float weights[kWarpRows] = {};
      float gradients[kWarpRows] = {};
      add_dots(weights, keys, queries, first_query, staged);
      add_dots(gradients, values, output_gradients, first_query, staged);
      const int query = first_query + threadIdx.x % kWarp;
      const Softmax softmax = query < tile.queries.count ? pass.softmaxes_of(tile.queries, head)[query] : Softmax();
      const DropoutRow mask = dropout_row(op.dropout, tile.queries, query, head);
#pragma unroll
      for (int k = 0; k < kWarpRows; ++k) {
        const int key = first_key + k;
        const bool sees = key < tile.keys.count && tile.partners(key).holds(query);
        const Pairing pairing(sees ? plain_score(weights[k], op.heads, bias(query, key)) : -INFINITY, op.heads.cap,
                              gradients[k], mask.factor(key), softmax);
        weights[k] = pairing.weight;
        gradients[k] = pairing.gradient;
      }
      add_partners(key_result, gradients, queries, first_query, staged);
      add_partners(value_result, weights, output_gradients, first_query, staged);
    }
  }

#pragma unroll
  for (int k = 0; k < kWarpRows; ++k) {
    store_row(own(pass.memory_gradient.keys), first_key + k, key_result[k], op.heads.score_scale);
    store_row(own(pass.memory_gradient.values), first_key + k, value_result[k], 1);
  }
}

constexpr int kBucketThreads = 16 * kWarp;

// A block sums the strips for one bucket of one head.
__global__ void __launch_bounds__(kBucketThreads) bias_gradient_kernel(const BackwardPass pass) {
  admit_successor();
  await_predecessor();
  const Tensor& sums = pass.distance_sums;
  const int bucket = blockIdx.x;
  const int head = blockIdx.y;
  const int heads = gridDim.y;
  float sum = 0;
  for (int distance = threadIdx.x % kWarp; distance < sums.cols; distance += kWarp) {
    if (*row_of<int32_t>(pass.forward.bias.bucket, distance) != bucket) continue;
#pragma unroll 8
    for (int64_t row = threadIdx.x / kWarp * heads + head; row < sums.rows; row += kBucketThreads / kWarp * heads) {
      sum += row_of<float>(sums, row)[distance];
    }
  }
  sum = reduce_block<kBucketThreads>(sum, Sum());
  if (threadIdx.x == 0) row_of<float>(pass.bias_gradient, bucket)[head] += sum;
}

// A block for each head. A sink's value is zero, so its weight has no gradient of its own.
template <typename T>
__global__ void __launch_bounds__(kBucketThreads) sink_gradient_kernel(const BackwardPass pass) {
  admit_successor();
  await_predecessor();
  const AttentionOp& op = pass.forward;
  const int head = blockIdx.x;
  const auto sink = static_cast<float>(row_of<T>(op.bias.sinks, 0)[head]);
  const auto* softmaxes = reinterpret_cast<const Softmax*>(row_of<float>(pass.softmaxes, head));
  float sum = 0;
  for (int row = threadIdx.x; row < op.queries.rows; row += kBucketThreads)
    sum += expf(sink - row_of<float>(op.log_sums, row)[head]) * softmaxes[row].mean_gradient;
  sum = reduce_block<kBucketThreads>(sum, Sum());
  if (threadIdx.x == 0) row_of<float>(pass.sink_gradient, 0)[head] -= sum;
}

void run_plain_passes(Queue& queue, const BackwardPass& pass) {
  const AttentionOp& op = pass.forward;
  with_type(pass.memory_gradient.keys.dtype, [&]<typename T>(T) {
    const size_t bytes = HeadBias<T>::shared_bytes(op.bias);
    launch_tiles<AttentionTile<kRows>>(queue, query_gradient_kernel<T>, op, kThreads, bytes, pass);
    launch_tiles<AttentionTile<kRows, Side::keys>>(queue, memory_gradient_kernel<T>, op, kThreads, bytes, pass);
  });
}

}  // namespace

void attend_backward(Queue& queue, const AttentionBackwardOp& op) {
  const BackwardPass pass(op);
  if (pass.wants_bias_gradient()) {
    check(cudaMemsetAsync(pass.distance_sums.data, 0, pass.distance_sums.bytes(), queue.stream), "zero a buffer");
    queue.follows_kernel = false;
  }
  const KeyValues& memory = op.forward.memory;
  if (warpgroup::suits_hopper(queue.gpu, op.forward) &&
      all_aligned(op.output_gradient, op.query_gradient, op.memory_gradient.keys, op.memory_gradient.values)) {
    prepare_softmaxes(queue, pass);
    warpgroup::panels_of(op.forward.heads) <= 2 ? pass_once_on_hopper(queue, pass) : pass_twice_on_hopper(queue, pass);
  } else if (warpgroup::fits_panels(queue.gpu, warpgroup::kBackwardPanels, op.forward, memory.keys, memory.values,
                                    op.output_gradient, op.query_gradient, op.memory_gradient.keys,
                                    op.memory_gradient.values)) {
    pass_over_queries_on_tensor_cores(queue, pass);
    pass_over_keys_on_tensor_cores(queue, pass);
  } else {
    run_plain_passes(queue, pass);
  }
  if (pass.wants_bias_gradient()) {
    launch(queue, bias_gradient_kernel, dim3(op.bias_gradient.rows, op.forward.heads.count), kBucketThreads, 0, pass);
  }
  if (op.sink_gradient.empty()) return;
  with_type(op.forward.bias.sinks.dtype, [&]<typename T>(T) {
    launch(queue, sink_gradient_kernel<T>, op.forward.heads.count, kBucketThreads, 0, pass);
  });
}

}  // namespace partita::cuda
