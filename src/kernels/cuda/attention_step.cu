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

// Which keys a row has. It reads past the first-level cache, so that a look before the predecessor has ended leaves
// nothing stale there.
struct Extent {
  __device__ Extent(const StepAttentionOp& op, int row) {
    if (op.source_starts.rows > 0) {
      source_start = __ldcg(row_of<int32_t>(op.source_starts, row));
      shared = __ldcg(row_of<int32_t>(op.source_lengths, row));
    }
    if (op.positions.rows > 0) newest = __ldcg(row_of<int32_t>(op.positions, row));
    end = newest >= 0 ? newest + 1 : shared;
    first = op.heads.first_key(end - 1);
  }

  int source_start = 0;
  int shared = 0;   // keys of the source
  int newest = -1;  // the fresh key, if any
  int first;
  int end;
};

// A lane's columns of some keys and values.
template <typename T>
struct Run {
  __device__ Run(const KeyValues& memory, int64_t row, int col)
      : keys(row_of<T>(memory.keys, row) + col),
        values(row_of<T>(memory.values, row) + col),
        key_stride(memory.keys.stride),
        value_stride(memory.values.stride) {}

  __device__ T* key(int index) const { return keys + static_cast<int64_t>(index) * key_stride; }
  __device__ T* value(int index) const { return values + static_cast<int64_t>(index) * value_stride; }

  T* keys;
  T* values;
  int key_stride;
  int value_stride;
};

template <typename T, int kTeam, bool kAligned>
__global__ void __launch_bounds__(kThreads, 2) attention_step_kernel(const __grid_constant__ StepAttentionOp op) {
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
  const int key_col = blockIdx.y / op.heads.group * op.heads.size + head_col;

  // Only a hint to the cache: a stale length does no harm.
  if (head_col * sizeof(T) % 128 == 0 && columns > 0) {
    const Extent guess(op, row);
    const auto hint = [&](const Run<T>& run, int first, int end) {
      for (int key = first + team; key < end; key += kTeams) {
        prefetch(run.key(key));
        prefetch(run.value(key));
      }
    };
    hint({op.source, guess.source_start, key_col}, guess.first, guess.shared);
    if (op.owners.rows == 0)
      hint({op.cache, row * op.capacity, key_col}, max(guess.first - guess.shared, 0), guess.newest - guess.shared);
  }
  const HeadBias<T> bias(op.bias, blockIdx.y);
  __syncthreads();
  await_predecessor();

  const Extent extent(op, row);
  const Eight<T> query = load_columns<T, kAligned>(row_of<T>(op.queries, row) + col, columns);
  float maximum = kNoScore;
  float total = 0;
  float result[8] = {};
  // Folds in keys `begin` to `end`, where `load(key, wanted columns, key bits, value bits)` reads one.
  const auto fold = [&](int begin, int end, auto load) {
    for (int first = begin; first < end; first += kTeams * kInFlight) {
      Eight<T> key_bits[kInFlight];
      Eight<T> value_bits[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int key = first + i * kTeams + team;
        load(key, key < end ? columns : 0, key_bits[i], value_bits[i]);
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
        scores[i] = key < end ? dot * op.heads.score_scale + bias(extent.end - 1, key) : -INFINITY;
        new_maximum = fmaxf(new_maximum, scores[i]);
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
  };

  const Run<T> source(op.source, extent.source_start, key_col);
  fold(extent.first, extent.shared, [&](int key, int wanted, Eight<T>& key_bits, Eight<T>& value_bits) {
    key_bits = load_columns<T, kAligned>(source.key(key), wanted);
    value_bits = load_columns<T, kAligned>(source.value(key), wanted);
  });
  if (extent.newest >= 0) {
    const Run<T> cache(op.cache, -extent.shared, key_col);
    const Run<T> fresh(op.fresh, row, key_col);
    const int32_t* owners = op.owners.rows > 0 ? row_of<int32_t>(op.owners, row) - extent.shared : nullptr;
    const int capacity = op.capacity;
    fold(max(extent.first, extent.shared), extent.end,
         [&](int key, int wanted, Eight<T>& key_bits, Eight<T>& value_bits) {
           const int place = (owners != nullptr && key < extent.newest ? owners[key] : row) * capacity + key;
           key_bits = load_columns<T, kAligned>(key == extent.newest ? fresh.keys : cache.key(place), wanted);
           value_bits = load_columns<T, kAligned>(key == extent.newest ? fresh.values : cache.value(place), wanted);
         });
    // No block reads this place in this step.
    if (team == kTeams - 1 && columns > 0 && blockIdx.y % op.heads.group == 0) {
      const int place = row * capacity + extent.newest;
      store_eight(cache.key(place), load_columns<T, kAligned>(fresh.keys, columns), kAligned ? 8 : columns, kAligned);
      store_eight(cache.value(place), load_columns<T, kAligned>(fresh.values, columns), kAligned ? 8 : columns,
                  kAligned);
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
  bool aligned = op.heads.size % 8 == 0 && rows_aligned(op.queries);
  for (const KeyValues& memory : {op.source, op.fresh, op.cache}) {
    aligned = aligned && rows_aligned(memory.keys) && rows_aligned(memory.values);
  }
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
