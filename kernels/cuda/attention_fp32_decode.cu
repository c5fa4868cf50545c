// Cached attention in fp32 for decoded tokens. A thread scores whole keys, and then adds up one column of the values,
// so nothing is staged. The sums are those of attention.cu, in the same order, so the bits are the same.
#include "kernels/cuda/attention_block.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kTiles = kSegmentKeys / kWarp;
constexpr int kOwnKeys = kSegmentKeys / kThreads;
constexpr int kLineFours = 8;
constexpr int kMostPrefetchingBlocks = 128;  // more would push their values out of the second-level cache
static_assert(kThreads >= Heads::kLargestSize);

// Of kRows queries, and one segment.
template <int kRows>
struct Shared {
  float4 queries[kRows][Heads::kLargestSize / 4];
  const float* values[kSegmentKeys];
  Run<float, kRows> weights[kSegmentKeys];
  float largest[kTiles][kRows];
  float decays[kTiles][kRows];
  float totals[kTiles][kRows];
  float maxima[kRows];
};

template <int kRows>
class DecodeAttention {
 public:
  __device__ DecodeAttention(const CachedAttentionOp& op, const ItemBlock& block, const HeadBias<float>& bias,
                             Shared<kRows>& memory)
      : op_(op), block_(block), bias_(bias), memory_(memory), keys_(block.memory_rows<float>(false)) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) own_[row] = block.query(row);
  }

  __device__ void run() {
    const Range seen = block_.partners_of_any();
    await_predecessor();
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float* query = row_of<float>(op_.queries, own_[row].token) + own_[row].head * keys_.size;
      if (4 * threadIdx.x < keys_.size)
        memory_.queries[row][threadIdx.x] = reinterpret_cast<const float4*>(query)[threadIdx.x];
    }
    for (int first_key = seen.first / kWarp * kWarp; first_key < seen.end;) {
      const int end = min(seen.end, (first_key / kSegmentKeys + 1) * kSegmentKeys);
      const int tiles = (end - first_key + kWarp - 1) / kWarp;
      __syncthreads();
      float scores[kOwnKeys][kRows];
#pragma unroll
      for (int i = 0; i < kOwnKeys; ++i) {
        if (place_of(i) / kWarp < tiles) score(first_key, place_of(i), scores[i]);
      }
      __syncthreads();
#pragma unroll
      for (int i = 0; i < kOwnKeys; ++i) {
        if (place_of(i) / kWarp < tiles) weigh(place_of(i), tiles, scores[i]);
      }
      __syncthreads();
      if (threadIdx.x < keys_.size) add_segment(tiles);
      first_key += tiles * kWarp;
    }
    if (threadIdx.x < keys_.size) store();
    block_.store_fresh_key<float>();
  }

 private:
  __device__ static int place_of(int i) { return threadIdx.x + i * kThreads; }

  // A key past the last repeats that one, and is not seen.
  __device__ void score(int first_key, int place, float (&scores)[kRows]) const {
    const int key = min(first_key + place, keys_.count - 1);
    const float* const row = keys_[key];
    memory_.values[place] = row + block_.key_width();
    for (int col = 0; gridDim.x * gridDim.y <= kMostPrefetchingBlocks && col < keys_.size; col += 4 * kLineFours)
      prefetch(row + block_.key_width() + col);
    float dots[kRows] = {};
#pragma unroll 1
    for (int first = 0; 4 * first < keys_.size; first += kLineFours) {
      float4 fours[kLineFours];
#pragma unroll
      for (int i = 0; i < kLineFours; ++i) fours[i] = reinterpret_cast<const float4*>(row)[first + i];
#pragma unroll
      for (int i = 0; i < kLineFours * kRows; ++i) {
        const float4 query = memory_.queries[i % kRows][first + i / kRows];
        const float4& four = fours[i / kRows];
        float& dot = dots[i % kRows];
        dot = fmaf(query.w, four.w, fmaf(query.z, four.z, fmaf(query.y, four.y, fmaf(query.x, four.x, dot))));
      }
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Query& query = own_[i];
      scores[i] = block_.partners(query.position).holds(first_key + place)
                      ? plain_score(dots[i], op_.heads, bias_(query.position, key, query.head - block_.head))
                      : -INFINITY;
      memory_.largest[place / kWarp][i] = reduce_lanes(scores[i], Maximum());
    }
  }

  // By the maximum that a pass over the tiles would have there.
  __device__ void weigh(int place, int tiles, const float (&scores)[kRows]) const {
    const int tile = place / kWarp;
    const int lane = threadIdx.x % kWarp;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float before = reduce_lanes(fmaxf(lane < tile ? memory_.largest[lane][i] : kNoScore, kNoScore), Maximum());
      const float maximum = fmaxf(before, memory_.largest[tile][i]);
      const float weight = power_of_two(__fmul_rn(scores[i] - maximum, kLog2E));
      memory_.weights[place].values[i] = weight;
      memory_.decays[tile][i] = power_of_two(__fmul_rn(before - maximum, kLog2E));
      memory_.totals[tile][i] = reduce_lanes(weight, Sum());
      if (tile == tiles - 1) memory_.maxima[i] = maximum;
    }
  }

  __device__ void add_segment(int tiles) {
    float sums[kRows] = {};
    float totals[kRows] = {};
#pragma unroll 1
    for (int tile = 0; tile < tiles; ++tile) {
      float values[kWarp];
#pragma unroll
      for (int key = 0; key < kWarp; ++key) values[key] = __ldcg(memory_.values[tile * kWarp + key] + threadIdx.x);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        totals[i] = fmaf(totals[i], memory_.decays[tile][i], memory_.totals[tile][i]);
        sums[i] = __fmul_rn(sums[i], memory_.decays[tile][i]);
      }
#pragma unroll
      for (int key = 0; key < kWarp; ++key) {
        const Run<float, kRows> weights = memory_.weights[tile * kWarp + key];
#pragma unroll
        for (int i = 0; i < kRows; ++i) sums[i] = fmaf(weights[i], values[key], sums[i]);
      }
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      sums_[i] = states_[i].append({memory_.maxima[i], totals[i]}, kLog2E)(sums_[i], sums[i]);
  }

  __device__ void store() {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (!own_[i].exists) continue;
      if (float* const partial = block_.partial_of(own_[i])) {
        partial[threadIdx.x] = sums_[i];
        if (threadIdx.x < 2)
          partial[keys_.size + threadIdx.x] = threadIdx.x == 0 ? states_[i].maximum : states_[i].total;
      } else {
        row_of<float>(op_.output, own_[i].token)[own_[i].head * keys_.size + threadIdx.x] =
            sums_[i] * states_[i].template finish<float>(op_.bias, own_[i].head, kLog2E);
      }
    }
  }

  const CachedAttentionOp& op_;
  const ItemBlock& block_;
  const HeadBias<float>& bias_;
  Shared<kRows>& memory_;
  CachedRows<float> keys_;
  Query own_[kRows];
  float sums_[kRows] = {};
  SoftmaxState states_[kRows];
};

constexpr int kMostRows = 4;

__global__ void __launch_bounds__(kThreads, 2)
    fp32_decode_attention_kernel(const __grid_constant__ CachedAttentionOp op) {
  __shared__ union {
    Shared<1> one;
    Shared<kMostRows> several;
  } memory;
  admit_successor();
  for_each_block<float, kMostRows>(op, [&](const ItemBlock& block, const HeadBias<float>& bias) {
    block.row_count() == 1 ? DecodeAttention<1>(op, block, bias, memory.one).run()
                           : DecodeAttention<kMostRows>(op, block, bias, memory.several).run();
  });
}

}  // namespace

bool try_attend_decoded_in_fp32(Queue& queue, const CachedAttentionOp& op) {
  if (op.output.dtype != DType::f32 || !op.is_cache_settled || op.heads.size % (4 * kLineFours) != 0 ||
      !all_aligned(op.queries, op.cache, op.fresh))
    return false;
  launch_blocks<kMostRows>(queue, fp32_decode_attention_kernel, op, kThreads, HeadBias<float>::shared_bytes(op.bias));
  return true;
}

}  // namespace partita::cuda
