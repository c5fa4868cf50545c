// A LinearOp with its bias, and its activation or its dropout and residual, for 16-bit values on Hopper. One warp
// copies both factors through a ring of stages in shared memory, and one or two warpgroups multiply them. Blocks stay,
// and take tile after tile. Low-rank terms come as a second, short pair of factors, through which each sum goes on.
//
// With few rows, the time is that of reading the weight. A block then fills its ring with weights while the
// previous kernel is still running.
#include <algorithm>

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/hopper.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/linear_tiling.h"
#include "kernels/cuda/tensor_maps.cuh"
#include "kernels/cuda/warpgroup.cuh"

namespace partita::cuda {
namespace {

using Tiling = LinearTiling;

constexpr int kGroupThreads = warpgroup::kThreads;

constexpr int kWarpRows = 16;

// A warp stores its rows of a tile in boxes of this width: the most, up to a cache line, that divides theirs.
constexpr int box_bytes(int tile_bytes) { return (tile_bytes | 128) & -(tile_bytes | 128); }

struct Factors {
  CUtensorMap inputs;
  CUtensorMap weights;
};

struct Arguments {
  Factors main;
  Factors low_rank;
  CUtensorMap outputs;
  Tiling tiling;
  int held_rows;
  int stage_bytes;
  int shared_bytes;  // less the barriers
  int steps;         // stages that a tile takes, and then those of its low-rank terms
  int low_rank_steps;
  // Of clusters' tiles.
  int tiles_down;
  int tiles_across;

  Tensor bias;
  Tensor output;
  Activation activation;
  bool gated;
  bool accumulate;
  Dropout dropout;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

using namespace hopper;

// The corner of a block's tile in the output.
struct Corner {
  int row;
  int col;
};

// A block's tiles. Those under way at one time lie in a band of rows, whose inputs then stay in the cache.
class Tiles {
 public:
  __device__ explicit Tiles(const Arguments& op)
      : op_(op), index_(blockIdx.x / op.tiling.cluster()), rank_(blockIdx.x % op.tiling.cluster()) {}

  __device__ bool is_done() const { return index_ >= op_.tiles_down * op_.tiles_across; }
  __device__ void advance() { index_ += gridDim.x / op_.tiling.cluster(); }
  __device__ Corner corner() const {
    const Tiling& tiling = op_.tiling;
    const int band = tiling.shared == Tiling::Shared::weights ? 8 : 16;
    const int top = index_ / (band * op_.tiles_across) * band;
    const int place = index_ - top * op_.tiles_across;
    const int height = min(band, op_.tiles_down - top);
    int down = top + place % height;
    int across = place / height;
    if (tiling.shared == Tiling::Shared::weights) down = 2 * down + rank_;
    if (tiling.shared == Tiling::Shared::inputs) across = 2 * across + rank_;
    return {down * op_.held_rows, across * (op_.gated ? tiling.width / 2 : tiling.width)};
  }

 private:
  const Arguments& op_;
  int index_;
  int rank_;
};

// A place in the ring. A stage holds the inputs' slices, and then the weights'.
struct Ring {
  __device__ Ring(const Arguments& op, uint32_t memory, uint32_t barriers)
      : start(memory),
        full_barriers(barriers),
        stages(op.tiling.stages),
        stage_bytes(op.stage_bytes),
        input_bytes(op.held_rows * op.tiling.slices * Tiling::kSliceBytes) {}

  __device__ uint32_t inputs() const { return start + stage * stage_bytes; }
  __device__ uint32_t weights() const { return inputs() + input_bytes; }
  __device__ uint32_t full() const { return full_barriers + 8 * stage; }
  __device__ uint32_t empty() const { return full() + 8 * Tiling::kMostStages; }
  __device__ void advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }

  uint32_t start;
  uint32_t full_barriers;
  int stages;
  int stage_bytes;
  int input_bytes;
  int stage = 0;
  int parity = 0;
};

// One thread. The blocks of a cluster take turns to copy the factor that they share.
__device__ inline void copy_factors(const Arguments& op, Ring ring) {
  const Tiling& tiling = op.tiling;
  // Two tiles read a weight at nearly the same time.
  const Keep keep_weights = op.tiles_down <= 2 ? Keep::briefly : Keep::as_usual;
  const auto copy = [&](bool is_shared, uint32_t target, uint32_t barrier, const CUtensorMap& map, int row, int step,
                        Keep keep) {
    if (!is_shared) return copy_box(target, barrier, map, row, step * tiling.slices, keep);
    if (step % 2 == blockIdx.x % 2) copy_box_to_pair(target, barrier, map, row, step * tiling.slices, keep);
  };
  const auto copy_weights = [&](const Ring& at, const Factors& factors, int col, int step) {
    arrive_expecting(at.full(), at.stage_bytes);
    copy(tiling.shared == Tiling::Shared::weights, at.weights(), at.full(), factors.weights, col, step, keep_weights);
  };

  const auto copy_inputs = [&](const Factors& factors, int row, int step) {
    copy(tiling.shared == Tiling::Shared::inputs, ring.inputs(), ring.full(), factors.inputs, row, step,
         Keep::as_usual);
    ring.advance();
  };

  Tiles tiles(op);
  prefetch_map(op.main.inputs);
  Corner corner = tiles.corner();
  int early = min(tiling.stages, op.steps);
  Ring ahead = ring;
  for (int step = 0; step < early; ++step, ahead.advance()) copy_weights(ahead, op.main, corner.col, step);
  prefetch_map(op.outputs);
  await_predecessor();
#pragma unroll 1
  for (int step = 0; step < early; ++step) copy_inputs(op.main, corner.row, step);

  for (;; corner = tiles.corner(), early = 0) {
    const auto copy_steps = [&](const Factors& factors, int first, int end) {
#pragma unroll 1
      for (int step = first; step < end; ++step) {
        await_phase(ring.empty(), ring.parity ^ 1);
        copy_weights(ring, factors, corner.col, step);
        copy_inputs(factors, corner.row, step);
      }
    };
    copy_steps(op.main, early, op.steps);
    copy_steps(op.low_rank, 0, op.low_rank_steps);
    tiles.advance();
    if (tiles.is_done()) break;
  }
  // The block must outlive the other's last arrivals at its barriers.
  for (int stage = 0; tiling.cluster() > 1 && stage < tiling.stages; ++stage, ring.advance())
    await_phase(ring.empty(), ring.parity ^ 1);
}

// Those of a tile's rows of the weight, a pair on each lane in turn. They are loaded while the tile is summed.
template <typename T, int kWidth>
class Biases {
 public:
  __device__ Biases(const Arguments& op, int first_col) {
    const auto width = static_cast<int>(op.output.cols);
#pragma unroll
    for (int i = 0; i < kTurns; ++i) {
      const int own = 2 * (i * kWarp + threadIdx.x % kWarp);
      const bool is_up = op.gated && own >= kWidth / 2;
      const int col = first_col + own - (is_up ? kWidth / 2 : 0);
      const uint16_t* pair = row_of<uint16_t>(op.bias, 0) + col + (is_up ? width : 0);
      const bool exists = op.bias.rows > 0 && col < width;
      bits_[i][0] = exists ? __ldg(pair) : 0;
      bits_[i][1] = exists ? __ldg(pair + 1) : 0;
    }
  }

  // This lane's pair of the eight from `col`.
  __device__ float2 at(int col) const {
    const auto& [low, high] = bits_[col / 2 / kWarp];
    return unpack<T>(__shfl_sync(kAllLanes, low | high << 16, col / 2 % kWarp + threadIdx.x % 4));
  }

 private:
  static constexpr int kTurns = (kWidth / 2 + kWarp - 1) / kWarp;

  uint32_t bits_[kTurns][2];
};

// Finishes a warp's rows of a tile, and hands them to the copy engine, which stores them while the next tile is summed.
// A thread's sums[4 * j + 2 * half + i] is in column 8 * j + 2 * (lane % 4) + i of its row `half`. With a gate, the
// tile's first half is the gate and its second is up.
template <typename T, int kWidth, bool kDrops>
class Outputs {
  using Sums = float[kWidth / 2];

 public:
  __device__ Outputs(const Arguments& op, Corner corner, const Biases<T, kWidth>& biases, const Ring& ring)
      : op_(op),
        biases_(biases),
        row_(corner.row + threadIdx.x / kWarp * kWarpRows),
        col_(corner.col),
        memory_(ring.start + ring.stages * ring.stage_bytes + threadIdx.x / kWarp * Tiling::kOutputBytes) {}

  __device__ void finish(const Sums& sums) const {
    if (row_ >= op_.output.rows || threadIdx.x / kWarp * kWarpRows >= op_.held_rows) return;
    const auto as_it_is = [](float x) { return x; };
    const auto sigmoid = [gate = SigmoidGate::of(op_.activation)](float x) { return sigmoid_gated(gate, x); };
    if (kDrops || op_.output.dtype == DType::f32) return store<float, false, false>(sums, as_it_is);
    if (op_.activation == Activation::none) return store<T, false, false>(sums, as_it_is);
    if (op_.gated) return store<T, true, true>(sums, sigmoid);
    if (op_.activation == Activation::relu) return store<T, false, false>(sums, [](float x) { return relu(x); });
    if (op_.activation == Activation::gelu) return store<T, true, false>(sums, [](float x) { return gelu(x); });
    store<T, true, false>(sums, sigmoid);
  }

 private:
  // Those of kCols from the tile's column `col`.
  template <int kCols, bool kRounds>
  __device__ Run<float, kCols / 2> biased(const Sums& sums, int col) const {
    Run<float, kCols / 2> values;
#pragma unroll
    for (int i = 0; i < kCols / 2; ++i) values.values[i] = sums[col / 2 + i];
    if (op_.bias.rows > 0) {
#pragma unroll
      for (int i = 0; i < kCols / 2; i += 4) {
        const float2 pair = biases_.at(col + 2 * i);
#pragma unroll
        for (int j = 0; j < 4; ++j) values.values[i + j] += j % 2 == 0 ? pair.x : pair.y;
      }
    }
#pragma unroll
    for (int i = 0; kRounds && i < kCols / 2; i += 2) {
      const float2 pair = unpack<T>(pack<T>(values[i], values[i + 1]));
      values.values[i] = pair.x;
      values.values[i + 1] = pair.y;
    }
    return values;
  }

  // kRounds says whether the function must read rounded values.
  template <typename Out, bool kRounds, bool kGated, typename Function>
  __device__ void store(const Sums& sums, Function function) const {
    constexpr int kCols = kGated ? kWidth / 2 : kWidth;
    constexpr int kRowBytes = box_bytes(kCols * sizeof(Out));
    constexpr int kBoxCols = kRowBytes / sizeof(Out);
    constexpr int kBoxes = Tiling::kOutputBytes / (kWarpRows * kRowBytes);  // that the warp's memory holds
    const int lane = threadIdx.x % kWarp;
    const RowMasks masks(op_.dropout, kDrops, row_, op_.output.rows);
#pragma unroll
    for (int box = 0; box < kCols / kBoxCols; ++box) {
      if (box == 0) await_stores<0>();
      if (box >= kBoxes) await_stores<kBoxes - 1>();
      __syncwarp();
      const uint32_t start = memory_ + box % kBoxes * kWarpRows * kRowBytes;
#pragma unroll
      for (int part = 0; part < kBoxCols; part += kPartCols<kBoxCols>) {
        const int col = box * kBoxCols + part;
        auto values = biased<kPartCols<kBoxCols>, kRounds>(sums, col);
#pragma unroll
        for (float& value : values.values) value = function(value);
        if constexpr (kDrops) masks.apply(values, col_ + col);
        if constexpr (kGated) {
          const auto ups = biased<kPartCols<kBoxCols>, true>(sums, kCols + col);
#pragma unroll
          for (int i = 0; i < kPartCols<kBoxCols> / 2; ++i) values.values[i] *= ups[i];
        }
#pragma unroll
        for (int i = 0; i < kPartCols<kBoxCols> / 2; i += 2) {
          // The copy engine's swizzle, which spreads the rows over the banks.
          const int swizzle = lane / 4 * kRowBytes / 128 % (kRowBytes / 16) * 16;
          const int in_row = ((part + i / 4 * 8 + lane % 4 * 2) * sizeof(Out)) ^ swizzle;
          write<Out>(start + (lane / 4 + i / 2 % 2 * 8) * kRowBytes + in_row, values[i], values[i + 1]);
        }
      }
      warpgroup::publish_panels();
      __syncwarp();
      if (lane == 0)
        store_box(op_.outputs, row_, col_ + box * kBoxCols, start, std::is_same_v<Out, float> && op_.accumulate);
    }
  }

  template <int kBoxCols>
  static constexpr int kPartCols = kBoxCols < 16 ? kBoxCols : 16;  // that a thread holds twice at a time

  template <typename Out>
  __device__ static void write(uint32_t address, float first, float second) {
    if constexpr (std::is_same_v<Out, float>) {
      asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(first), "f"(second));
    } else {
      asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(pack<Out>(first, second)));
    }
  }

  const Arguments& op_;
  const Biases<T, kWidth>& biases_;
  int row_;
  int col_;
  uint32_t memory_;
};

// One warpgroup's sums over `steps` stages, which `go_on` from what they are or start afresh. It frees each stage once
// the products of the next are under way.
template <typename T, int kWidth, int kSlices>
__device__ inline void multiply(float (&sums)[kWidth / 2], const Arguments& op, int group, int steps, bool go_on,
                                Ring& ring) {
  const int lane = threadIdx.x % kWarp;
  const bool signals = lane < op.tiling.cluster();
  // The compiler may move no use of the sums across this.
  const auto pin = [&] {
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
  };
  uint32_t in_use = 0;
  int step = 0;
  pin();
#pragma unroll 1
  do {
    const uint32_t inputs = ring.inputs() + group * Tiling::kGroupRows * Tiling::kSliceBytes;
    await_phase(ring.full(), ring.parity);
    warpgroup::open_product();
#pragma unroll
    for (int slice = 0; slice < kSlices; ++slice) {
      const uint64_t left = describe(inputs + slice * (ring.input_bytes / kSlices));
      const uint64_t right = describe(ring.weights()) + slice * kWidth * Tiling::kSliceBytes / 16;
#pragma unroll
      for (int i = 0; i < Tiling::kSlice / 16; ++i) {
        start_product<T>(sums, left + 2 * i, right + 2 * i, slice + i > 0 || go_on ? 1 : step);
      }
    }
    warpgroup::close_product();
    warpgroup::await_products<1>();
    if (signals && step > 0) arrive_in_cluster(in_use, lane);
    in_use = ring.empty();
    ring.advance();
  } while (++step < steps);
  warpgroup::await_products<0>();
  pin();
  if (signals) arrive_in_cluster(in_use, lane);
}

template <typename T, int kWidth, bool kDrops>
__device__ inline void multiply_tiles(const Arguments& op, int group, Ring ring) {
  float sums[kWidth / 2];
  EarlierRuns<kWidth / 2> earlier;
  for (Tiles tiles(op); !tiles.is_done(); tiles.advance()) {
    // The shuffles keep the corner's divisions here, where the first stage is still on its way.
    const Corner own = tiles.corner();
    const Corner corner{static_cast<int>(uniform(own.row)), static_cast<int>(uniform(own.col))};
    const Biases<T, kWidth> biases(op, corner.col);
    const int run_steps = kRunTerms<T> / Tiling::kSlice / op.tiling.slices;
    for (int done = 0, steps = 0; done < op.steps + op.low_rank_steps; done += steps) {
      const bool is_low_rank = done == op.steps;
      steps = is_low_rank ? op.low_rank_steps : min(run_steps, op.steps - done);
      if (kWidth > Tiling::kWidestOfSeveralSlices || op.tiling.slices == 1) {
        multiply<T, kWidth, 1>(sums, op, group, steps, is_low_rank, ring);
      } else if (op.tiling.slices == 2) {
        multiply<T, kWidth, 2>(sums, op, group, steps, is_low_rank, ring);
      } else {
        multiply<T, kWidth, 4>(sums, op, group, steps, is_low_rank, ring);
      }
      if (!is_low_rank) earlier.end_run(done == 0, done + steps == op.steps, [&](int i) -> float& { return sums[i]; });
    }
    Outputs<T, kWidth, kDrops>(op, corner, biases, ring).finish(sums);
  }
  await_stores<0>();
}

#endif

template <typename T, int kWidth, bool kDrops>
__global__ void __launch_bounds__(2 * kGroupThreads + kWarp, kWidth <= 96 ? 2 : 1)
    linear_hopper_kernel(const __grid_constant__ Arguments op) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte ring_memory[];
  admit_successor();
  const Tiling& tiling = op.tiling;
  // A shuffle shows the compiler that a warp agrees on a value, which then stays in a register of the whole warp.
  const uint32_t start = __shfl_sync(kAllLanes, shared_address(ring_memory), 0);
  const int group = __shfl_sync(kAllLanes, threadIdx.x / kGroupThreads, 0);
  const Ring ring(op, start, start + op.shared_bytes);
  // A warp's lanes would make their barriers one after another.
#pragma unroll 1
  for (int stage = uniform(threadIdx.x / kWarp); stage < tiling.stages; stage += blockDim.x / kWarp) {
    if (threadIdx.x % kWarp != 0) continue;
    make_barrier(ring.full() + 8 * stage, 1);
    make_barrier(ring.empty() + 8 * stage, tiling.cluster() * tiling.groups * kGroupThreads / kWarp);
  }
  publish_barriers();
  if (threadIdx.x == tiling.groups * kGroupThreads) prefetch_map(op.main.weights);
  __syncthreads();
  if (tiling.cluster() > 1) {
    signal_cluster();
    await_cluster();
  }

  // Only the copying thread waits for the previous kernel, since the others wait for its copies.
  if (group < tiling.groups) {
    multiply_tiles<T, kWidth, kDrops>(op, group, ring);
  } else if (threadIdx.x % kWarp == 0) {
    copy_factors(op, ring);
  }
#endif
}

CUtensorMap map_of_output(const Tensor& output, int tile_cols) {
  const auto bytes = static_cast<int>(size_of(output.dtype));
  return map_of<2>(output, {output.cols, output.rows}, {output.stride * bytes},
                   {box_bytes(tile_cols * bytes) / bytes, kWarpRows});
}

template <typename T, size_t kIndex = 0>
auto kernel_of_width(int width, bool drops) {
  constexpr int kWidth = Tiling::kWidths[kIndex];
  if constexpr (kIndex + 1 < Tiling::kWidths.size()) {
    if (width != kWidth) return kernel_of_width<T, kIndex + 1>(width, drops);
  }
  return drops ? &linear_hopper_kernel<T, kWidth, Tiling::drops_at(kWidth)> : &linear_hopper_kernel<T, kWidth, false>;
}

}  // namespace

// The copy engine stores sixteen bytes at a time.
bool fits_hopper_linear(const Gpu& gpu, const Tensor& weight, const LinearOp& op) {
  const bool has_rare_gate = op.gated && (op.activation == Activation::relu || op.activation == Activation::gelu);
  return gpu.has_wgmma() && weight.dtype != DType::f32 && weight.cols % Tiling::kSlice == 0 &&
         all_aligned(weight, op.input, op.output) && op.output.cols * size_of(op.output.dtype) % 16 == 0 &&
         !has_rare_gate && !(op.trains() && op.activation != Activation::none) && can_stack_low_rank(weight, op);
}

void hopper_linear(Queue& queue, const Tensor& weight, const LinearOp& op, const LinearTiling& tiling) {
  const int64_t rows = op.output.rows;
  const int parts = op.gated ? 2 : 1;
  const auto tiles = [&](int64_t size, int64_t tile, Tiling::Shared paired) {
    return static_cast<int>(ceil_div(size, tile * (tiling.shared == paired ? 2 : 1)));
  };
  const int down = tiles(rows, tiling.held_rows(rows), Tiling::Shared::weights);
  const int across = tiles(op.output.cols, tiling.width / parts, Tiling::Shared::inputs);
  const int64_t clusters = std::min<int64_t>(down * across, queue.gpu.multiprocessors / tiling.cluster());
  const int64_t blocks = clusters * tiling.cluster();
  const auto steps_of = [&](const Tensor& factor) {
    return static_cast<int>(ceil_div(factor.cols, tiling.slices * Tiling::kSlice));
  };
  const auto maps_of = [&](const Tensor& inputs, const Tensor& weights) {
    if (weights.empty()) return Factors();
    return Factors{map_of_factor(inputs, 1, tiling.held_rows(rows), tiling.slices),
                   map_of_factor(weights, parts, tiling.width, tiling.slices)};
  };
  const StackedLowRank stacked = stack_low_rank(queue, weight, op);
  const Arguments arguments{maps_of(op.input, weight),
                            maps_of(stacked.inputs, stacked.weights),
                            map_of_output(op.output, tiling.width / parts),
                            tiling,
                            tiling.held_rows(rows),
                            tiling.stage_bytes(rows),
                            tiling.shared_bytes(rows),
                            steps_of(weight),
                            steps_of(stacked.weights),
                            down,
                            across,
                            op.bias,
                            op.output,
                            op.activation,
                            op.gated,
                            op.accumulate,
                            op.dropout};
  const size_t bytes = tiling.shared_bytes(rows) + 2 * Tiling::kMostStages * sizeof(uint64_t);
  with_narrow_type(weight.dtype, [&]<typename T>(T) {
    const auto kernel = kernel_of_width<T>(tiling.width, op.dropout.exists());
    reserve_shared(kernel, bytes);
    launch(queue, kernel, Grid(blocks, tiling.cluster()), tiling.groups * kGroupThreads + kWarp, bytes, arguments);
  });
}

}  // namespace partita::cuda
