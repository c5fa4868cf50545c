#pragma once

#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/head_bias.cuh"
#include "kernels/cuda/warpgroup.cuh"

// The steps of 16-bit attention on tensor cores. A block owns 64 rows of one side and meets their partners
// 64 at a time, while the next 64 are copied. A head is one, two or four panels wide. Scores stay in registers,
// unscaled.
namespace partita::cuda::warpgroup {

using QueryTile = AttentionTile<kSide>;

// Of shared memory, for each panel of a head's width: the block's own rows, and two stages of two partners.
constexpr int kForwardPanels = 5;
constexpr int kBackwardPanels = 6;

// The bytes that follow the bias: the panels, their alignment, and in backward the stages' softmaxes.
constexpr size_t bytes_beside_bias(int panels) { return panels * sizeof(Panel) + 2 * alignof(Panel) - sizeof(float); }

constexpr int panels_of(const Heads& heads) { return heads.size <= kSide ? 1 : heads.size <= 2 * kSide ? 2 : 4; }

// Calls `body` with a value of the operation's 16-bit type, and with the panels of a head as a constant.
template <typename Body>
void with_panels(DType dtype, const Heads& heads, Body body) {
  with_narrow_type(dtype, [&](auto value) {
    const int panels = panels_of(heads);
    panels == 1   ? body(value, std::integral_constant<int, 1>())
    : panels == 2 ? body(value, std::integral_constant<int, 2>())
                  : body(value, std::integral_constant<int, 4>());
  });
}

// `panels` is one of the two above.
template <typename Op, typename... Tensors>
bool fits_panels(const Gpu& gpu, int panels, const Op& op, const Tensors&... others) {
  const size_t bytes = HeadBias<float>::shared_bytes(op.bias) + bytes_beside_bias(panels * panels_of(op.heads));
  return op.output.dtype != DType::f32 && op.heads.size % 8 == 0 && bytes <= gpu.shared_bytes &&
         all_aligned(op.queries, op.output, others...);
}

// A `Shared` follows the bias in dynamic shared memory.
template <typename T, typename Shared, int kPanels>
size_t shared_bytes(const PositionBias& bias) {
  constexpr size_t kBesideBias = alignof(Shared) - sizeof(float) + sizeof(Shared);
  static_assert(kBesideBias <= bytes_beside_bias(kPanels));
  return HeadBias<T>::shared_bytes(bias) + kBesideBias;
}

template <typename T, typename Shared>
__device__ inline Shared& shared_after(const PositionBias& bias) {
  extern __shared__ float dynamic_shared[];
  const uint32_t end = shared_address(dynamic_shared) + HeadBias<T>::shared_bytes(bias);
  return *static_cast<Shared*>(
      __cvta_shared_to_generic((end + alignof(Shared) - 1) / alignof(Shared) * alignof(Shared)));
}

// Copies

constexpr int kRowsOfThread = kSide / (kThreads / 8);

__device__ inline int staged_row(int i) { return threadIdx.x / 8 + i * (kThreads / 8); }

// Copies 64 rows from `first`, with zeros past the sequence's end and the head's.
template <typename T, int kPanels>
__device__ inline void start_staging(Panel (&target)[kPanels], const HeadRows<T>& source, int first) {
  const int index = threadIdx.x % 8;
  const int row = threadIdx.x / 8;
  const T* values = source[first + row] + index * 8;
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
    const int rows_left = panel * kSide + index * 8 < source.size ? source.count - first - row : 0;
#pragma unroll
    for (int down = 0; down < kSide; down += kThreads / 8) {
      start_copy((&target[panel].piece(row, index))[down * 8],
                 values + static_cast<int64_t>(source.stride) * down + panel * kSide, down < rows_left);
    }
  }
}

// The same for rows that do not lie evenly apart. `row_at(i)` gives the start of this thread's row i, or null.
template <int kPanels, typename RowAt>
__device__ inline void start_gathering(Panel (&target)[kPanels], int size, RowAt row_at) {
  const int index = threadIdx.x % 8;
#pragma unroll
  for (int i = 0; i < kRowsOfThread; ++i) {
    const auto* values = row_at(i);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int col = panel * kSide + index * 8;
      start_copy(target[panel].piece(staged_row(i), index), values + col, values != nullptr && col < size);
    }
  }
}

__device__ inline void finish_staging() {
  finish_copies();
  publish_panels();
  __syncthreads();
}

// Writes the block's rows from `first`, each half times its scale. They pass through `spare`, to leave in whole lines.
template <typename T, template <typename> class Rows, int kPanels>
__device__ inline void store_rows(const Rows<T>& target, int first, const Sums (&sums)[kPanels],
                                  const float (&scales)[2], Panel (&spare)[kPanels]) {
  __syncthreads();
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) {
#pragma unroll
    for (int i = 0; i < Sums::kCount; i += 2) {
      const float scale = scales[Sums::half(i)];
      reinterpret_cast<uint32_t*>(&spare[panel].piece(Sums::row(Sums::half(i)), i / 4))[threadIdx.x % 4] =
          pack<T>(sums[panel][i] * scale, sums[panel][i + 1] * scale);
    }
    __syncwarp();
#pragma unroll
    for (int down = 0; down < 16; down += kWarp / 8) {
      const int row = threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 8 + down;
      const int col = panel * kSide + threadIdx.x % 8 * 8;
      if (first + row < target.count && col < target.size) {
        *reinterpret_cast<uint4*>(target[first + row] + col) = spare[panel].piece(row, threadIdx.x % 8);
      }
    }
  }
}

// Scores

// A thread's two rows of a tile.
struct OwnRows {
  int positions[2];
  int heads_further[2];  // than the tile's first head
};

// Takes out the pairs that do not see each other. Rows are the tile's own, and columns the other side from
// `first_partner`.
template <typename Tile>
__device__ inline void mask_scores(Sums& scores, const Tile& tile, const OwnRows& own, int first_partner) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Range partners = tile.partners(own.positions[half]);
    const unsigned corner = first_partner + Sums::col(0) - partners.first;
    const unsigned count = max(partners.end - partners.first, 0);
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      if (Sums::half(i) == half && corner + i / 4 * 8 + i % 2 >= count) scores[i] = -INFINITY;
    }
  }
}

__device__ inline void cap_scores(Sums& scores, float cap, float inverse_scale) {
  const ScoreCap capped(cap, inverse_scale);
#pragma unroll
  for (int i = 0; i < Sums::kCount; ++i) scores[i] = capped(scores[i]);
}

// The bias or the cap, and then the mask if the tile needs one.
template <Side kOwn, typename T, typename Tile>
__device__ inline void adjust_scores(Sums& scores, const Tile& tile, const OwnRows& own, int first_partner, int key_end,
                                     const HeadBias<T>& bias, float inverse_scale, float cap) {
  constexpr bool kOwnsKeys = kOwn == Side::keys;
  const int corner = first_partner + Sums::col(0);
  const auto further = [](int i) { return Sums::col(i) - Sums::col(0); };
  if (bias.is_by_key()) {
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      const int key = min(kOwnsKeys ? own.positions[Sums::half(i)] : corner + further(i), key_end - 1);
      scores[i] = fmaf(inverse_scale, bias.of_key(key, own.heads_further[Sums::half(i)]), scores[i]);
    }
  } else if (bias.is_by_distance()) {
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      const int ahead = corner - own.positions[Sums::half(i)] + further(i);
      scores[i] = fmaf(inverse_scale, bias.of_distance(kOwnsKeys ? -ahead : ahead), scores[i]);
    }
  } else if (cap > 0) {
    cap_scores(scores, cap, inverse_scale);
  }
  if (!tile.partners_of_all().covers(first_partner, kSide)) mask_scores(scores, tile, own, first_partner);
}

template <typename T, Side kOwn>
__device__ inline void adjust_scores(Sums& scores, const AttentionTile<kSide, kOwn>& tile, int first_partner,
                                     const HeadBias<T>& bias, float inverse_scale, float cap) {
  const OwnRows own{{tile.first + Sums::row(0), tile.first + Sums::row(1)}};
  adjust_scores<kOwn>(scores, tile, own, first_partner, tile.keys.count, bias, inverse_scale, cap);
}

// The masks of a thread's two queries.
class QueryDropout {
 public:
  __device__ QueryDropout(const Dropout& dropout, const QueryTile& tile)
      : rows_{dropout_row(dropout, tile.queries, tile.first + Sums::row(0), tile.head),
              dropout_row(dropout, tile.queries, tile.first + Sums::row(1), tile.head)} {}

  // `first_key` is even.
  __device__ void apply(Sums& values, int first_key) const {
    const uint32_t first_pair = (first_key + Sums::col(0)) / 2U;
#pragma unroll
    for (int i = 0; i < Sums::kCount; i += 2) {
      const DropoutRow& row = rows_[Sums::half(i)];
      const uint32_t bits = row.bits(first_pair + i / 4 * 4);
      values[i] *= row.factor_of(bits & 0xFFFFU);
      values[i + 1] *= row.factor_of(bits >> 16);
    }
  }

 private:
  DropoutRow rows_[2];
};

// A head's keys and values, on their way through shared memory to a tile of queries.
template <typename T, int kPanels>
class KeyStream {
 public:
  struct Stage {
    Panel keys[kPanels];
    Panel values[kPanels];
  };

  __device__ KeyStream(const AttentionOp& op, const QueryTile& tile, Stage (&stages)[2])
      : keys_(op.memory.keys, tile.keys, tile.head / op.heads.group, op.heads.size),
        values_(op.memory.values, tile.keys, tile.head / op.heads.group, op.heads.size),
        seen_(tile.partners_of_any()),
        stages_(stages) {
    fetch(first());
  }

  __device__ int first() const { return seen_.first / kSide * kSide; }
  __device__ int end() const { return seen_.end; }

  // Starts to copy 64 keys over those before last.
  __device__ void fetch(int first_key) const {
    if (first_key >= end()) return;
    start_staging(stage_of(first_key).keys, keys_, first_key);
    start_staging(stage_of(first_key).values, values_, first_key);
  }
  __device__ Stage& await(int first_key) const {
    finish_staging();
    return stage_of(first_key);
  }

 private:
  __device__ Stage& stage_of(unsigned first_key) const { return stages_[first_key / kSide % 2]; }

  HeadRows<T> keys_;
  HeadRows<T> values_;
  Range seen_;
  Stage* stages_;
};

}  // namespace partita::cuda::warpgroup
