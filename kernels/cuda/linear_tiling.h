#pragma once

#include <array>
#include <cstdint>

#include "kernels/cuda/queue.h"

namespace partita::cuda {

// How Hopper's matmul kernel divides a product. It decides the speed, and never a bit of the result.
struct LinearTiling {
  static constexpr std::array kWidths{16, 32, 48, 64, 96, 128, 160, 192, 224, 256};
  // Only these have kernels for an operation with dropout.
  static constexpr bool drops_at(int width) { return width % 128 == 0; }
  static constexpr int kGroupRows = 64;
  static constexpr int kSlice = 64;  // terms of a sum, in 128 bytes
  static constexpr int kSliceBytes = 128;
  static constexpr int kMostStages = 24;
  static constexpr int kOutputBytes = 4096;  // where a warp leaves its results for the copy engine
  static constexpr int kWidestOfSeveralSlices = 128;

  // Two neighbouring blocks may form a cluster, and copy one factor once for both.
  enum class Shared { nothing, inputs, weights };

  int groups = 1;  // warpgroups that multiply, each kGroupRows of the input
  int width = 0;   // a tile's rows of the weight
  Shared shared = Shared::nothing;
  int slices = 1;  // in a stage of the pipeline: 1, 2 or 4
  int stages = 0;

  constexpr int cluster() const { return shared == Shared::nothing ? 1 : 2; }
  // A tile's rows of the input. They are spread evenly, since the copy engine is slow over rows that do not exist.
  constexpr int held_rows(int64_t rows) const {
    const auto all = static_cast<unsigned>(rows);
    const unsigned tiles = (all - 1) / (groups * kGroupRows) + 1;
    return static_cast<int>(tiles == 1 ? (all + 7) / 8 * 8 : ((all - 1) / tiles + 16) / 16 * 16);
  }
  constexpr int stage_bytes(int64_t rows) const { return (held_rows(rows) + width) * slices * kSliceBytes; }
  // The stages, and then the warps' outputs. A warpgroup reads 64 rows even if fewer are held, which this covers.
  constexpr int shared_bytes(int64_t rows) const {
    const int warps = (held_rows(rows) + 15) / 16;
    return stages * stage_bytes(rows) + (warps > 2 ? warps : 2) * kOutputBytes +
           (held_rows(rows) > kGroupRows ? 0 : (groups - 1) * kGroupRows * kSliceBytes);
  }
};

// For [rows, depth] times the transpose of [width, depth]. It also serves up to 7 fewer rows, if `rows` is a multiple
// of 8.
LinearTiling choose_tiling(const Gpu& gpu, int64_t rows, int64_t width, int64_t depth, bool drops = false);

}  // namespace partita::cuda
