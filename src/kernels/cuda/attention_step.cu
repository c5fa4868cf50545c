// Attention for one query a row: a block for each row and head. A team of lanes shares a key, eight columns each.
// Every team keeps a running softmax over its own keys, and the block merges them at the end.
#include "kernels/cuda/head_bias.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;

template <typename T, bool kAligned>
__device__ inline Eight<T> load_columns(const T* source, int count) {
  if constexpr (kAligned) {
    return count > 0 ? *reinterpret_cast<const Eight<T>*>(source) : Eight<T>{};
  } else {
    return load_eight(source, count, false);
  }
}

template <typename T, int kTeam, bool kAligned>
__global__ void __launch_bounds__(kThreads, 2) attention_step_kernel(const StepAttentionOp op) {
  constexpr int kTeams = kThreads / kTeam;
  constexpr int kInFlight = kAligned ? 16 / sizeof(T) : 1;  // keys that a team loads before it uses the first
  __shared__ float warp_maximum[kWarps];
  __shared__ float warp_total[kWarps];
  __shared__ float warp_result[kWarps][kTeam * 8];
  admit_successor();

  const int row = blockIdx.x;
  const int team = threadIdx.x / kTeam;
  const int head_col = threadIdx.x % kTeam * 8;
  const int col = blockIdx.y * op.heads.size + head_col;
  const int columns = op.heads.size - head_col;
  const int32_t* start_address = row_of<int32_t>(op.key_starts, row);
  const int32_t* count_address = row_of<int32_t>(op.key_counts, row);

  // Only a hint to the cache: a stale length does no harm.
  if (head_col * sizeof(T) % 128 == 0 && columns > 0) {
    const int start = __ldcg(start_address);
    const int end = min(static_cast<int64_t>(start + __ldcg(count_address)), op.keys.rows);
    for (int key = start + team; key < end; key += kTeams) {
      prefetch(row_of<T>(op.keys, key) + col);
      prefetch(row_of<T>(op.values, key) + col);
    }
  }
  const HeadBias<T> bias(op.bias, blockIdx.y);
  __syncthreads();
  await_predecessor();

  const int count = *count_address;
  T* keys = row_of<T>(op.keys, *start_address) + col;
  T* values = row_of<T>(op.values, *start_address) + col;
  const Eight<T> query = load_columns<T, kAligned>(row_of<T>(op.queries, row) + col, columns);
  const int new_key = op.new_keys.rows > 0 ? count - 1 : -1;
  const T* new_keys = row_of<T>(op.new_keys, row) + col;
  const T* new_values = row_of<T>(op.new_values, row) + col;

  // Finite, so that a team without keys needs no special case.
  float maximum = -1e30F;
  float total = 0;
  float result[8] = {};
  for (int first = 0; first < count; first += kTeams * kInFlight) {
    Eight<T> key_bits[kInFlight];
    Eight<T> value_bits[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int key = first + i * kTeams + team;
      const int wanted = key < count ? columns : 0;
      key_bits[i] = load_columns<T, kAligned>(key == new_key ? new_keys : keys + key * op.keys.stride, wanted);
      value_bits[i] = load_columns<T, kAligned>(key == new_key ? new_values : values + key * op.values.stride, wanted);
    }
    float scores[kInFlight];
    float new_maximum = maximum;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int key = first + i * kTeams + team;
      float dot = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) dot += query[j] * key_bits[i][j];
      dot = reduce_lanes<kTeam>(dot, Sum());
      scores[i] = key < count ? dot * op.heads.score_scale + bias(count - 1, key) : -INFINITY;
      new_maximum = fmaxf(new_maximum, scores[i]);
      if (key == new_key && columns > 0) {
        store_eight(keys + key * op.keys.stride, key_bits[i], kAligned ? 8 : columns, kAligned);
        store_eight(values + key * op.values.stride, value_bits[i], kAligned ? 8 : columns, kAligned);
      }
    }
    const float decay = __expf(maximum - new_maximum);
    maximum = new_maximum;
    total *= decay;
#pragma unroll
    for (int j = 0; j < 8; ++j) result[j] *= decay;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const float weight = __expf(scores[i] - maximum);
      total += weight;
#pragma unroll
      for (int j = 0; j < 8; ++j) result[j] += weight * value_bits[i][j];
    }
  }

  const int warp = threadIdx.x / kWarp;
  const float shared_maximum = reduce_lanes(maximum, Maximum());
  const float decay = __expf(maximum - shared_maximum);
  const auto sum_over_teams = [decay](float value) {
    value *= decay;
#pragma unroll
    for (int distance = kTeam; distance < kWarp; distance *= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
    return value;
  };
  total = sum_over_teams(total);
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    const float sum = sum_over_teams(result[j]);
    if (threadIdx.x % kWarp < kTeam) warp_result[warp][head_col + j] = sum;
  }
  if (threadIdx.x % kWarp == 0) {
    warp_maximum[warp] = shared_maximum;
    warp_total[warp] = total;
  }
  __syncthreads();
  if (threadIdx.x >= op.heads.size) return;

  float block_maximum = warp_maximum[0];
#pragma unroll
  for (int i = 1; i < kWarps; ++i) block_maximum = fmaxf(block_maximum, warp_maximum[i]);
  float numerator = 0;
  float denominator = 0;
#pragma unroll
  for (int i = 0; i < kWarps; ++i) {
    const float weight = __expf(warp_maximum[i] - block_maximum);
    numerator += weight * warp_result[i][threadIdx.x];
    denominator += weight * warp_total[i];
  }
  row_of<T>(op.output, row)[blockIdx.y * op.heads.size + threadIdx.x] = static_cast<T>(numerator / denominator);
}

template <typename T>
auto kernel_for(const StepAttentionOp& op) {
  static_assert(Heads::kLargestSize <= kWarp * 8 && Heads::kLargestSize <= kThreads);
  const bool aligned = op.heads.size % 8 == 0 && rows_aligned(op.queries) && rows_aligned(op.keys) &&
                       rows_aligned(op.values) && rows_aligned(op.new_keys) && rows_aligned(op.new_values);
  if (!aligned) return attention_step_kernel<T, kWarp, false>;
  if (op.heads.size <= 64) return attention_step_kernel<T, 8, true>;
  return op.heads.size <= 128 ? attention_step_kernel<T, 16, true> : attention_step_kernel<T, kWarp, true>;
}

}  // namespace

void attend_step(Queue& queue, const StepAttentionOp& op) {
  with_type(op.output.dtype, [&]<typename T>(T) {
    launch(queue, kernel_for<T>(op), dim3(op.output.rows, op.heads.count), kThreads, HeadBias<T>::shared_bytes(op.bias),
           op);
  });
}

}  // namespace partita::cuda
