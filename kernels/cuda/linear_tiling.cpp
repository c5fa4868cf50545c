#include "kernels/cuda/linear_tiling.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/tensor.h"

namespace partita::cuda {
namespace {

using Tiling = LinearTiling;

constexpr int64_t kManyRows = 2048;

// The constants are nanoseconds, fitted to timings of every tiling over 192 shapes on Hopper.
double estimate_time(const Gpu& gpu, const Tiling& tiling, int64_t rows, int64_t width, int64_t depth) {
  const int held = tiling.held_rows(rows);
  const int64_t down = ceil_div(rows, held);
  const int64_t across = ceil_div(width, tiling.width);
  const bool shares_weights = tiling.shared == Tiling::Shared::weights;
  if ((shares_weights ? down : across) % tiling.cluster() != 0) return std::numeric_limits<double>::infinity();
  const auto tiles = static_cast<double>(down * across);
  const auto processors = static_cast<double>(gpu.multiprocessors);
  const double waves = std::ceil(tiles / processors);
  const double copied = held + tiling.width;

  // What each resource needs for a tile's slice. They overlap, so the sum is ruled by the largest.
  const double chain_of_sums = 52 + 112.0 / tiling.slices;
  const double tensor_cores = 1.3 * tiling.groups * tiling.width;
  const double shared_memory = 0.35 * (tiling.groups * (Tiling::kGroupRows + tiling.width) + copied);
  const double latency = 1100.0 / ((tiling.stages - 1) * tiling.slices);
  const double cache = 1.24 * copied * tiles / waves / processors;
  const double memory =
      4.2 * static_cast<double>(width) / waves / processors * (down > 1 && !shares_weights ? 1.37 : 1);
  const double one_block = down == 1 ? 2.6 * tiling.width : 0;  // a block alone reads only so fast
  double sum = 0;
  for (const double need : {chain_of_sums, tensor_cores, shared_memory, latency, cache, memory, one_block})
    sum += std::pow(need, 6);
  const double missing_rows = static_cast<double>(across * tiling.width - width) / waves;
  const double slice = std::pow(sum, 1.0 / 6) + 0.3 * missing_rows;

  const double tile = static_cast<double>(depth) / Tiling::kSlice * slice + 3.75 * tiling.groups * tiling.width + 46;
  // Under a long load the GPU is held back by its power, much of which goes into reading the second-level cache.
  const double read = 1.0 / (shares_weights ? 2 * held : held) +
                      1.0 / ((tiling.shared == Tiling::Shared::inputs ? 2 : 1) * tiling.width);
  return waves * tile * (rows >= kManyRows ? 1 + 8 * read : 1) + 280 * tiling.cluster() + 0.7 * tiling.slices * copied +
         6 * std::min(tiles, processors);
}

}  // namespace

LinearTiling choose_tiling(const Gpu& gpu, int64_t rows, int64_t width, int64_t depth, bool drops) {
  // The rest is for barriers. With few rows, it also lets the small kernels on either side share the multiprocessor.
  const int room = static_cast<int>(gpu.shared_bytes) - (rows >= kManyRows ? 512 : 6144);
  Tiling best;
  double shortest = std::numeric_limits<double>::infinity();
  const auto consider = [&](Tiling tiling) {
    tiling.stages = std::min(Tiling::kMostStages, (room - tiling.shared_bytes(rows)) / tiling.stage_bytes(rows));
    if (tiling.stages < 3 || (tiling.slices > 1 && tiling.width > Tiling::kWidestOfSeveralSlices)) return;
    if (const double time = estimate_time(gpu, tiling, rows, width, depth); time < shortest) {
      shortest = time;
      best = tiling;
    }
  };
  for (const int groups : {1, 2}) {
    for (const int tile_width : Tiling::kWidths) {
      if (drops && !Tiling::drops_at(tile_width)) continue;
      for (const auto shared : {Tiling::Shared::nothing, Tiling::Shared::inputs, Tiling::Shared::weights}) {
        for (const int slices : {1, 2, 4}) consider({groups, tile_width, shared, slices});
      }
    }
  }
  return best;
}

}  // namespace partita::cuda
