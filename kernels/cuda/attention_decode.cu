// Attention for one query a row. A team of lanes shares a key, eight columns each, and keeps a running softmax over
// its own keys. Each row and head has as many teams as fill the GPU: one warp's in a large batch, and several blocks'
// for a few long rows.
#include <algorithm>
#include <bit>

#include "kernels/cuda/head_bias.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kMostWarps = 8;       // of a block
constexpr int kResidentWarps = 16;  // of a multiprocessor

// Eight values, as they lie in memory. As an array of bf16, each would take a whole register.
template <typename T>
struct alignas(16) Columns {
  __device__ float operator[](int i) const {
    if constexpr (std::is_same_v<T, bf16>)
      return __uint_as_float(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & ~0xFFFFU);
    return values()[i];
  }
  __device__ const Eight<T>& values() const { return reinterpret_cast<const Eight<T>&>(*this); }

  uint32_t words[2 * sizeof(T)];
};

template <typename T, bool kAligned>
__device__ inline Columns<T> load_columns(const T* prompt, int count) {
  Columns<T> columns{};
  if constexpr (kAligned) {
    if (count > 0) columns = *reinterpret_cast<const Columns<T>*>(prompt);
  } else {
    const Eight<T> values = load_eight(prompt, count, false);
    memcpy(&columns, &values, sizeof(columns));
  }
  return columns;
}

struct Division {
  int parts;        // blocks for each row and head
  int part_keys;    // a row has a further part for this many keys
  bool prefetches;  // all keys fit in the cache together
  StepParts room;
};

// Which keys a row has, and which of them are this block's. It reads past the first-level cache, so that a look before
// the predecessor has ended leaves nothing stale there.
struct Extent {
  __device__ Extent(const DecodeAttentionOp& op, const Division& division, int row) {
    if (op.prompt_starts.rows > 0) {
      prompt_start = __ldcg(row_of<int32_t>(op.prompt_starts, row));
      shared = __ldcg(row_of<int32_t>(op.prompt_lengths, row));
    }
    if (op.positions.rows > 0) newest = __ldcg(row_of<int32_t>(op.positions, row));
    last = newest >= 0 ? newest : shared - 1;
    first = op.heads.first_key(last);
    end = last + 1;
    if (division.parts == 1) return;
    parts = min(division.parts, (last - first) / division.part_keys + 1);
    const int length = (last - first) / parts + 1;
    first += blockIdx.y * length;
    end = min(end, first + length);
  }

  int prompt_start = 0;
  int shared = 0;   // keys of the prompt
  int newest = -1;  // the fresh key, if any
  int last;
  int parts = 1;
  int first;
  int end;
};

// A lane's columns of a key and its value.
template <typename T>
struct Entry {
  __device__ Entry(const KeyValues& memory, int row, int col)
      : key(row_of<T>(memory.keys, row) + col), value(row_of<T>(memory.values, row) + col) {}

  T* key;
  T* value;
};

// One column of a softmax's result over some keys.
struct Partial {
  // `part(i)` gives each of at most kMost.
  template <int kMost, typename Part>
  __device__ static Partial merged(int count, Part part) {
    Partial parts[kMost];
    Partial all{kNoScore, 0, 0};
#pragma unroll
    for (int i = 0; i < kMost; ++i) {
      parts[i] = i < count ? part(i) : Partial{kNoScore, 0, 0};
      all.maximum = fmaxf(all.maximum, parts[i].maximum);
    }
#pragma unroll
    for (const Partial& each : parts) {
      const float weight = __expf(each.maximum - all.maximum);
      all.total += weight * each.total;
      all.sum += weight * each.sum;
    }
    return all;
  }

  float maximum;
  float total;
  float sum;
};

// Whether the other parts of this row and head have all been stored. It leaves the count at zero for the next kernel.
__device__ inline bool arrives_last(unsigned* arrivals, int parts) {
  __threadfence();
  __syncthreads();
  const bool is_last = __syncthreads_or(threadIdx.x == 0 && atomicInc(arrivals, parts - 1) == parts - 1) != 0;
  __threadfence();
  return is_last;
}

template <typename T, int kTeam, bool kAligned>
__global__ void __launch_bounds__(kMostWarps* kWarp, kResidentWarps / kMostWarps)
    attention_decode_kernel(const __grid_constant__ DecodeAttentionOp op, const Division division) {
  constexpr int kInFlight = kAligned ? 16 / sizeof(T) : 1;  // keys that a team loads before it uses the first
  __shared__ float warp_maximum[kMostWarps];
  __shared__ float warp_total[kMostWarps];
  __shared__ float warp_result[kMostWarps][kTeam * 8];
  admit_successor();

  // Neighbouring blocks read neighbouring memory.
  const int row = blockIdx.x / op.heads.count;
  const int head = blockIdx.x % op.heads.count;
  const int teams = blockDim.x / kTeam;
  const int team = threadIdx.x / kTeam;
  const int head_col = threadIdx.x % kTeam * 8;
  const int columns = op.heads.size - head_col;
  const int key_col = head / op.heads.group * op.heads.size + head_col;
  const int capacity = op.capacity;
  const auto stored = [&](const Extent& extent, int key, int owner) {
    return key < extent.shared ? Entry<T>(op.prompt, extent.prompt_start + key, key_col)
                               : Entry<T>(op.cache, owner * capacity + key - extent.shared, key_col);
  };

  // Only a hint to the cache: a stale length or owner does no harm.
  const auto owner_of = [&](const Extent& extent, int key, auto read) {
    const bool is_listed = op.owners.rows > 0 && key >= extent.shared && key < min(extent.newest, extent.end);
    return is_listed ? read(row_of<int32_t>(op.owners, row) + min(key - extent.shared, capacity - 1)) : row;
  };
  if (division.prefetches && head_col * sizeof(T) % 128 == 0 && columns > 0) {
    const Extent guess(op, division, row);
#pragma unroll 4
    for (int key = guess.first + team; key < guess.end; key += teams) {
      const Entry<T> entry = stored(guess, key, owner_of(guess, key, [](const int32_t* at) { return __ldcg(at); }));
      prefetch(entry.key);
      prefetch(entry.value);
    }
  }
  const HeadBias<T> bias(op.bias, head);
  __syncthreads();
  await_predecessor();

  const Columns<T> query =
      load_columns<T, kAligned>(row_of<T>(op.queries, row) + head * op.heads.size + head_col, columns);
  const Extent extent(op, division, row);
  if (blockIdx.y >= extent.parts) return;
  const Entry<T> fresh(op.fresh, row, key_col);
  float maximum = kNoScore;
  float total = 0;
  float result[8] = {};
  // Folds in kKeys keys for each team.
  const auto fold = [&]<int kKeys>(int first, std::integral_constant<int, kKeys>) {
    int owners[kKeys];
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      owners[i] = owner_of(extent, first + i * teams + team, [](const int32_t* at) { return *at; });
    }
    Columns<T> key_bits[kKeys];
    Columns<T> value_bits[kKeys];
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      const int key = first + i * teams + team;
      const Entry<T> entry = key == extent.newest ? fresh : stored(extent, key, owners[i]);
      key_bits[i] = load_columns<T, kAligned>(entry.key, key < extent.end ? columns : 0);
      value_bits[i] = load_columns<T, kAligned>(entry.value, key < extent.end ? columns : 0);
    }
    float scores[kKeys];
    float new_maximum = maximum;
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      const int key = first + i * teams + team;
      float dot = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) dot += query[j] * key_bits[i][j];
      dot = reduce_lanes<kTeam>(dot, Sum());
      scores[i] = key < extent.end ? dot * op.heads.score_scale + bias(extent.last, key) : -INFINITY;
      new_maximum = fmaxf(new_maximum, scores[i]);
    }
    const float decay = __expf(maximum - new_maximum);
    maximum = new_maximum;
    total *= decay;
#pragma unroll
    for (int j = 0; j < 8; ++j) result[j] *= decay;
#pragma unroll
    for (int i = 0; i < kKeys; ++i) {
      const float weight = __expf(scores[i] - maximum);
      total += weight;
#pragma unroll
      for (int j = 0; j < 8; ++j) result[j] += weight * value_bits[i][j];
    }
  };
  for (int first = extent.first; first < extent.end; first += teams * kInFlight) {
    if (kInFlight > 2 && extent.end - first <= teams * 2) {
      fold(first, std::integral_constant<int, 2>());
    } else if (kInFlight > 4 && extent.end - first <= teams * 4) {
      fold(first, std::integral_constant<int, 4>());
    } else {
      fold(first, std::integral_constant<int, kInFlight>());
    }
  }

  // No block reads this place in this step.
  const bool stores = extent.newest >= 0 && team == teams - 1 && blockIdx.y == 0 && head % op.heads.group == 0;
  const Columns<T> fresh_key = load_columns<T, kAligned>(fresh.key, stores ? columns : 0);
  const Columns<T> fresh_value = load_columns<T, kAligned>(fresh.value, stores ? columns : 0);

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
  if (stores && columns > 0) {
    const Entry<T> place = stored(extent, extent.newest, row);
    store_eight(place.key, fresh_key.values(), kAligned ? 8 : columns, kAligned);
    store_eight(place.value, fresh_value.values(), kAligned ? 8 : columns, kAligned);
  }

  T* output = row_of<T>(op.output, row) + head * op.heads.size;
  const auto place_of = [&](int part, int col) {
    return division.room.values + (blockIdx.x * division.parts + part) * Heads::kLargestSize + col;
  };
  for (int col = threadIdx.x; col < op.heads.size; col += blockDim.x) {
    const Partial block = Partial::merged<kMostWarps>(blockDim.x / kWarp, [&](int i) {
      return Partial{warp_maximum[i], warp_total[i], warp_result[i][col]};
    });
    if (extent.parts == 1) {
      output[col] = static_cast<T>(block.sum / block.total);
    } else {
      *place_of(blockIdx.y, col) = {block.maximum, block.total, block.sum};
    }
  }
  if (extent.parts == 1 || !arrives_last(division.room.arrivals + blockIdx.x, extent.parts)) return;
  for (int col = threadIdx.x; col < op.heads.size; col += blockDim.x) {
    const Partial all = Partial::merged<StepParts::kMostOfAHead>(extent.parts, [&](int part) {
      const float4 part_values = __ldcg(place_of(part, col));
      return Partial{part_values.x, part_values.y, part_values.z};
    });
    output[col] = static_cast<T>(all.sum / all.total);
  }
}

template <typename T>
auto kernel_for(const DecodeAttentionOp& op) {
  static_assert(Heads::kLargestSize <= kWarp * 8);
  bool aligned = op.heads.size % 8 == 0 && rows_aligned(op.queries);
  for (const KeyValues& memory : {op.prompt, op.fresh, op.cache}) {
    aligned = aligned && rows_aligned(memory.keys) && rows_aligned(memory.values);
  }
  if (!aligned) return attention_decode_kernel<T, kWarp, false>;
  if (op.heads.size <= 64) return attention_decode_kernel<T, 8, true>;
  return op.heads.size <= 128 ? attention_decode_kernel<T, 16, true> : attention_decode_kernel<T, kWarp, true>;
}

}  // namespace

void attend_decode(Queue& queue, const DecodeAttentionOp& op, const StepParts& room) {
  constexpr int64_t kWarpBytes =
      2 * DecodeAttentionOp::kBlockBytes;  // more than this for each warp, and a head gets more warps
  constexpr int64_t kPartBytes = DecodeAttentionOp::kBlockBytes;  // and for each block, more blocks
  constexpr int64_t kPrefetchedBytes = 16 << 20;
  const int64_t heads = op.output.rows * op.heads.count;
  const int64_t key_bytes = 2 * op.heads.size * size_of(op.output.dtype);
  const int64_t bytes = DecodeAttentionOp::bytes_read(op.heads, op.output.dtype, op.most_keys);

  const int64_t resident = queue.gpu.multiprocessors * kResidentWarps;
  const auto warps = static_cast<int>(
      std::bit_floor<uint64_t>(std::clamp<int64_t>(std::max(resident / heads, bytes / kWarpBytes), 1, kMostWarps)));
  const int64_t parts = std::min(StepParts::blocks(queue.gpu) / heads, ceil_div(bytes, kPartBytes));
  const Division division{static_cast<int>(std::clamp<int64_t>(parts, 1, StepParts::kMostOfAHead)),
                          static_cast<int>(kPartBytes / key_bytes), heads / op.heads.group * bytes <= kPrefetchedBytes,
                          room};
  with_type(op.output.dtype, [&]<typename T>(T) {
    launch(queue, kernel_for<T>(op), dim3(heads, division.parts), warps * kWarp, HeadBias<T>::shared_bytes(op.bias), op,
           division);
  });
}

}  // namespace partita::cuda
