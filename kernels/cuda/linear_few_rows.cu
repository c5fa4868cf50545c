// A whole LinearOp, with its norm, for up to eight rows of 16-bit values. Its time is that of reading the weight, so a
// block takes half of a multiprocessor, and fills its shared memory with weights while the previous kernel is still
// running.
//
// A warp sums sixteen rows of the weight from end to end, as the tensor cores' left factor. Another warp copies them
// for it.
#include <algorithm>

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/norm_chunks.cuh"

namespace partita::cuda {
namespace {

constexpr int kMostRows = 8;
constexpr int kWarps = 8;
constexpr int kMostSummers = kWarps / 2;  // the first warps multiply, and the last copy
constexpr int kTileRows = 16;
constexpr int kStageTerms = kChunkCols;
constexpr int kFewestStages = 3;
constexpr int kMostStages = 24;
constexpr int kHeldChunks = 4;  // of the inputs of a norm, by each warp

// As in a warpgroup::Panel, the pieces of one column lie on different banks.
struct alignas(128) Stage {
#if __CUDA_ARCH__ >= 800
  __device__ uint4& piece(int row, int index) { return pieces[row][index ^ row % 8]; }
#endif

  uint4 pieces[kTileRows][kStageTerms / 8];
};

struct Arguments {
  Tensor weight;
  Tensor input;
  Norm norm;
  Tensor bias;
  Tensor output;
  Activation activation;
  bool has_norm;
  bool gated;
  bool accumulate;

  int tiles;
  int steps;  // stages that a tile takes
  int summers;
  int stages;  // of each

  // A spare piece puts neighbouring rows on different banks.
  constexpr int input_pieces() const { return steps * kStageTerms / 8 + 1; }
  // When gated, a tile's second eight rows are the up projection of its first eight.
  constexpr int tile_cols() const { return gated ? kTileRows / 2 : kTileRows; }
};

#if __CUDA_ARCH__ >= 800

// One warp's place in a ring of stages. A stage is full once a warp's copies have landed, and empty once another has
// read it.
class Ring {
 public:
  struct Barriers {
    uint64_t full;
    uint64_t empty;
  };

  __device__ Ring(Stage* stages, Barriers* barriers, int size) : stages_(stages), barriers_(barriers), size_(size) {}

  __device__ static void prepare(Barriers& barriers) {
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 32; mbarrier.init.shared.b64 [%0 + 8], 32;" ::"r"(shared_address(&barriers))
        : "memory");
  }

  __device__ Stage& await_empty() const { return await(barriers_[place_].empty, parity_ ^ 1); }
  __device__ void leave_filling() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(&barriers_[place_].full))
                 : "memory");
    advance();
  }
  __device__ Stage& await_full() const { return await(barriers_[place_].full, parity_); }
  __device__ void leave_empty() {
    asm volatile(
        "{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(&barriers_[place_].empty))
        : "memory");
    advance();
  }

 private:
#if __CUDA_ARCH__ >= 900
#define PARTITA_WAIT "try_wait"
#else
#define PARTITA_WAIT "test_wait"
#endif
  __device__ Stage& await(const uint64_t& barrier, int parity) const {
    asm volatile("{ .reg .pred ended; again: mbarrier." PARTITA_WAIT
                 ".parity.shared.b64 ended, [%0], %1; @!ended bra again; }" ::"r"(shared_address(&barrier)),
                 "r"(parity)
                 : "memory");
    return stages_[place_];
  }
#undef PARTITA_WAIT

  __device__ void advance() {
    const bool wraps = ++place_ == size_;
    place_ = wraps ? 0 : place_;
    parity_ ^= wraps ? 1 : 0;
  }

  Stage* stages_;
  Barriers* barriers_;
  int size_;
  int place_ = 0;
  int parity_ = 0;
};

// Copies a summer's weights, tile after tile.
template <typename T>
class WeightCopier {
 public:
  __device__ WeightCopier(const Arguments& op, int tile) : op_(op), tile_(tile) {
    // A weight is read once a step, so it leaves the cache before activations and keys do.
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy_));
  }

  __device__ bool is_done() const { return tile_ >= op_.tiles; }

  __device__ void copy_stage(Ring& ring) {
    const int lane = threadIdx.x % kWarp;
    const int col = step_ * kStageTerms + lane * 8;
    const int first_row = tile_ * op_.tile_cols();
    const int width = op_.output.cols;
    const int rows_left = col < op_.weight.cols ? width - first_row : 0;
    Stage& stage = ring.await_empty();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const T* source = row_of<T>(op_.weight, first_row + half * (op_.gated ? width : 8)) + col;
      const int left = rows_left - (op_.gated ? 0 : 8 * half);
#pragma unroll
      for (int row = 0; row < 8; ++row, source += op_.weight.stride) {
        asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(
                         shared_address(&stage.piece(8 * half + row, lane))),
                     "l"(source), "r"(row < left ? 16 : 0), "l"(policy_)
                     : "memory");
      }
    }
    ring.leave_filling();
    if (++step_ < op_.steps) return;
    step_ = 0;
    tile_ += gridDim.x * op_.summers;
  }

 private:
  const Arguments& op_;
  uint64_t policy_;
  int tile_;
  int step_ = 0;
};

// Both wait for the previous kernel, and leave the inputs in shared memory with zeros after their ends.
template <typename T>
__device__ inline void copy_inputs(const Arguments& op, uint4* inputs) {
  await_predecessor();
  constexpr int kCopiers = kMostSummers * kWarp;  // the other threads would have to wait for their weights too
  if (threadIdx.x >= kCopiers) return;
#pragma unroll 1
  for (int row = 0; row < op.input.rows; ++row) {
#pragma unroll 1
    for (int piece = threadIdx.x; piece < op.input_pieces() - 1; piece += kCopiers) {
      start_copy(inputs[row * op.input_pieces() + piece], row_of<T>(op.input, row) + piece * 8,
                 piece * 8 < op.input.cols);
    }
  }
  finish_copies();
}

template <typename T>
__device__ inline void normalize_inputs(const Arguments& op, uint4* inputs) {
  __shared__ float sums[2][kWarps * kHeldChunks];
  const int width = op.input.cols;
  const ChunkSums chunks(width);
  // Calls `body(i, row, col)` for each chunk of this warp.
  const auto each_chunk = [&](auto body) {
    int row = 0;
    int chunk = threadIdx.x / kWarp;
#pragma unroll
    for (int i = 0; i < kHeldChunks; ++i, chunk += kWarps) {
      for (; chunk >= op.steps; chunk -= op.steps) ++row;
      if (row < op.input.rows) body(i, row, chunk * kChunkCols + static_cast<int>(threadIdx.x % kWarp) * 8);
    }
  };
  const auto gain_bits = [&](const Tensor& gain, int col) {
    return col < gain.cols ? *reinterpret_cast<const uint4*>(row_of<T>(gain, 0) + col) : uint4();
  };
  uint4 gains[kHeldChunks][2];
  each_chunk([&](int i, int /*row*/, int col) {
    gains[i][0] = gain_bits(op.norm.weight, col);
    gains[i][1] = gain_bits(op.norm.bias, col);
  });
  await_predecessor();
  Eight<float> x[kHeldChunks];
  each_chunk([&](int i, int row, int col) {
    x[i] = col < width ? *reinterpret_cast<const Eight<float>*>(row_of<float>(op.input, row) + col) : Eight<float>();
  });

  float means[kHeldChunks] = {};
  if (op.norm.kind == NormKind::layer) {
    each_chunk([&](int i, int row, int col) { sums[0][row * op.steps + col / kChunkCols] = sum_chunk(x[i]); });
    __syncthreads();
    each_chunk([&](int i, int row, int /*col*/) { means[i] = chunks.mean(sums[0] + row * op.steps); });
  }
  each_chunk([&](int i, int row, int col) {
    sums[1][row * op.steps + col / kChunkCols] = sum_chunk_squares(x[i], width - col, means[i]);
  });
  __syncthreads();
  each_chunk([&](int i, int row, int col) {
    const float factor = factor_of(op.norm, chunks.mean(sums[1] + row * op.steps));
    const Eight<float> y = reinterpret_cast<const Gains<T>&>(gains[i]).apply(op.norm, x[i], means[i], factor);
    inputs[row * op.input_pieces() + col / 8] =
        col < width ? uint4{pack<T>(y[0], y[1]), pack<T>(y[2], y[3]), pack<T>(y[4], y[5]), pack<T>(y[6], y[7])}
                    : uint4();
  });
}

// `inputs` is where this lane's row of an 8 x 8 matrix begins.
template <typename T>
__device__ inline void add_stage(float (&sums)[4], Ring& ring, const uint4* inputs) {
  constexpr int kPairs = kStageTerms / 32;
  constexpr int kAhead = 4;
  const int lane = threadIdx.x % kWarp;
  Stage& stage = ring.await_full();
  const auto load_weights = [&](int piece) {
    return load_matrices<false>((&stage.piece(lane % 16, piece % 8 + lane / 16))[piece / 8 * 8]);
  };
  uint4 x[kPairs];
  uint4 w[kPairs][2];
#pragma unroll
  for (int pair = -kAhead; pair < kPairs; ++pair) {
    if (pair >= 0) {
      const auto& [low, high] = w[pair];
      mma<T>(sums, low.x, low.y, low.z, low.w, x[pair].x, x[pair].y);
      mma<T>(sums, high.x, high.y, high.z, high.w, x[pair].z, x[pair].w);
    }
    if (const int next = pair + kAhead; next < kPairs) {
      x[next] = load_matrices<false>(inputs[4 * next]);
      w[next][0] = load_weights(4 * next);
      w[next][1] = load_weights(4 * next + 2);
    } else if (next == kPairs) {
      ring.leave_empty();
    }
  }
}

// A thread's sums[2 * half + i] is for the tile's row lane / 4 + 8 * half, and the input's row 2 * (lane % 4) + i.
template <typename T>
__device__ inline void multiply_tile(const Arguments& op, int tile, Ring& ring, const uint4* inputs) {
  const int lane = threadIdx.x % kWarp;
  const int width = op.output.cols;
  const auto col_of = [&](int i) { return tile * op.tile_cols() + lane / 4 + (op.gated ? 0 : i / 2 * 8); };
  const auto row_of_sum = [&](int i) { return lane % 4 * 2 + i % 2; };
  const auto exists = [&](int i) { return col_of(i) < width && row_of_sum(i) < op.output.rows; };
  T biases[2] = {};
  float earlier_values[4] = {};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i % 2 == 0 && op.bias.rows > 0 && exists(i))
      biases[i / 2] = row_of<T>(op.bias, 0)[col_of(i) + (op.gated ? i / 2 * width : 0)];
    if (op.accumulate && exists(i)) earlier_values[i] = row_of<float>(op.output, row_of_sum(i))[col_of(i)];
  }

  constexpr int kRunSteps = kRunTerms<T> / kStageTerms;
  float totals[4];
  inputs += min(lane % 8, static_cast<int>(op.input.rows) - 1) * op.input_pieces() + lane / 8;
  for (int done = 0; done < op.steps; done += kRunSteps) {
    float sums[4] = {};
#pragma unroll 1
    for (int step = done; step < min(done + kRunSteps, op.steps); ++step)
      add_stage<T>(sums, ring, inputs + step * (kStageTerms / 8));
#pragma unroll
    for (int i = 0; i < 4; ++i) totals[i] = done == 0 ? sums[i] : sums[i] + totals[i];
  }

  const auto biased = [&](int i) {
    return op.bias.rows > 0 ? totals[i] + static_cast<float>(biases[i / 2]) : totals[i];
  };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (!exists(i) || (op.gated && i >= 2)) continue;
    float value = biased(i);
    if (op.activation != Activation::none) value = activate(op.activation, rounded_to<T>(value));
    if (op.gated) value = __fmul_rn(value, rounded_to<T>(biased(i % 2 + 2)));
    store_output<T>(op.output, /*accumulate=*/false, row_of_sum(i), col_of(i),
                    op.accumulate ? __fadd_rn(earlier_values[i], value) : value);
  }
}

#endif

// Two blocks must leave registers for a small kernel between them. Only CUDA 12.4 and later can be told so.
#if CUDART_VERSION >= 12040
#define PARTITA_FEW_REGISTERS __maxnreg__(104)
#else
#define PARTITA_FEW_REGISTERS __launch_bounds__(kWarps* kWarp, 2)
#endif

template <typename T>
__global__ void PARTITA_FEW_REGISTERS linear_few_rows_kernel(const __grid_constant__ Arguments op) {
#if __CUDA_ARCH__ >= 800
  extern __shared__ Stage rings[];
  __shared__ Ring::Barriers barriers[kMostSummers * kMostStages];
  admit_successor();
  if (threadIdx.x < kMostSummers * kMostStages) Ring::prepare(barriers[threadIdx.x]);
  __syncthreads();
  auto* const inputs = reinterpret_cast<uint4*>(rings + op.summers * op.stages);
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  // A summer and its copier take their turns at different schedulers.
  const int summer = warp < kMostSummers ? warp : kWarps - 1 - warp;
  const int first_tile = summer < op.summers ? blockIdx.x * op.summers + summer : op.tiles;
  Ring ring(rings + summer * op.stages, barriers + summer * kMostStages, op.stages);
  WeightCopier<T> copier(op, warp < kMostSummers ? op.tiles : first_tile);
#pragma unroll 1
  for (int stage = 0; stage < op.stages && !copier.is_done(); ++stage) copier.copy_stage(ring);
  op.has_norm ? normalize_inputs<T>(op, inputs) : copy_inputs<T>(op, inputs);
  __syncthreads();
  while (!copier.is_done()) copier.copy_stage(ring);
  for (int tile = first_tile; warp < kMostSummers && tile < op.tiles; tile += gridDim.x * op.summers)
    multiply_tile<T>(op, tile, ring, inputs);
  finish_copies();
#endif
}

#undef PARTITA_FEW_REGISTERS

}  // namespace

bool try_few_rows_linear(Queue& queue, const Tensor& weight, const LinearOp& op) {
  const Gpu& gpu = queue.gpu;
  const int64_t rows = op.input.rows;
  const Norm norm = op.norm.value_or(Norm());
  if (!gpu.copies_in_background() || weight.dtype == DType::f32 || rows > kMostRows || weight.cols % 8 != 0 ||
      !all_aligned(weight, op.input, norm.weight, norm.bias))
    return false;
  Arguments arguments{weight,   op.input,     norm, op.bias, op.output, op.activation, op.norm.has_value(),
                      op.gated, op.accumulate};
  arguments.steps = static_cast<int>(ceil_div(weight.cols, kStageTerms));
  if (op.norm && rows * arguments.steps > kWarps * kHeldChunks) return false;

  // Every warp gets the same number of tiles.
  arguments.tiles = static_cast<int>(ceil_div(op.output.cols, arguments.tile_cols()));
  const int64_t rounds = ceil_div(arguments.tiles, gpu.multiprocessors * kMostSummers);
  arguments.summers = static_cast<int>(ceil_div(arguments.tiles, gpu.multiprocessors * rounds));
  const int64_t input_bytes = rows * arguments.input_pieces() * static_cast<int64_t>(sizeof(uint4));
  const int64_t stage_bytes = arguments.summers * static_cast<int64_t>(sizeof(Stage));
  const auto most_bytes = static_cast<int64_t>(gpu.shared_bytes) - 3072;  // the rest is the kernel's own
  const int64_t room = (gpu.overlaps_kernels() ? most_bytes / 2 - 3072 : most_bytes) - input_bytes;
  arguments.stages = static_cast<int>(std::clamp<int64_t>(room / stage_bytes, kFewestStages, kMostStages));
  const int64_t bytes = arguments.stages * stage_bytes + input_bytes;
  if (bytes > most_bytes) return false;
  with_narrow_type(weight.dtype, [&]<typename T>(T) {
    reserve_shared(linear_few_rows_kernel<T>, bytes);
    launch(queue, linear_few_rows_kernel<T>, ceil_div(arguments.tiles, rounds * arguments.summers), kWarps * kWarp,
           bytes, arguments);
  });
  return true;
}

}  // namespace partita::cuda
