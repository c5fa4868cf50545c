// A whole LinearOp, with its norm, for up to eight rows of 16-bit values. Its time is that of reading the weight, so a
// block takes at most half of a multiprocessor, and fills its shared memory with weights while the previous kernel is
// still running.
//
// A warp sums sixteen rows of the weight from end to end, as the tensor cores' left factor. Another warp copies them
// for it. With a few pairs of a token and an expert, each pair is such an operation, and they share one launch.
#include "kernels/cuda/expert_launchers.h"
#include "kernels/cuda/few_rows.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

using namespace few_rows;

constexpr int kMostSummers = kInputWarps;  // each has a copier, in a further warp
constexpr int kTileRows = 16;

// What a block has on its way at a time, while it waits for the previous kernel and afterwards, and what it has left to
// ask for when the next kernel may start. They were chosen by timing on an H100.
constexpr int kEarlyWindowBytes = 24 << 10;
constexpr int kWindowBytes = 48 << 10;
constexpr int kLeadBytes = 96 << 10;

// As in a warpgroup::Panel, the pieces of one column lie on different banks.
struct alignas(128) Stage {
#if __CUDA_ARCH__ >= 800
  __device__ uint4& piece(int row, int index) { return pieces[row][index ^ row % 8]; }
#endif

  uint4 pieces[kTileRows][kStageTerms / 8];
};

struct Arguments : Op {
  Tensor weight;
  int tiles = 0;
  int summers = 0;
  int stages = 0;  // of each
  // In stages, like the constants above.
  int early_window = 0;
  int window = 0;
  int lead = 0;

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
  __device__ void advance() {
    const bool wraps = ++place_ == size_;
    place_ = wraps ? 0 : place_;
    parity_ ^= wraps ? 1 : 0;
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

// The sums over `steps` stages. `inputs` is where this lane's row of an 8 x 8 matrix begins. The factors are loaded
// half a stage ahead, so that the chain of sums never waits.
template <typename T>
__device__ inline void multiply(float (&sums)[4], int steps, Ring& ring, const uint4* inputs) {
  constexpr int kPairs = kStageTerms / 32;  // of links
  constexpr int kAhead = kPairs / 2;
  const int lane = threadIdx.x % kWarp;
  Stage* stage = &ring.await_full();
  uint4 x[kAhead];
  uint4 w[kAhead][2];
  const auto load = [&](int pair) {
    x[pair % kAhead] = load_matrices<false>(inputs[4 * pair]);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int piece = 4 * pair + 2 * i;
      w[pair % kAhead][i] = load_matrices<false>((&stage->piece(lane % 16, piece % 8 + lane / 16))[piece / 8 * 8]);
    }
  };
  const auto add = [&](int pair) {
    const auto& [low, high] = w[pair];
    mma<T>(sums, low.x, low.y, low.z, low.w, x[pair].x, x[pair].y);
    mma<T>(sums, high.x, high.y, high.z, high.w, x[pair].z, x[pair].w);
  };
  const auto add_first_half = [&] {
#pragma unroll
    for (int pair = 0; pair < kAhead; ++pair) {
      add(pair);
      load(kAhead + pair);
    }
  };
#pragma unroll
  for (int pair = 0; pair < kAhead; ++pair) load(pair);
#pragma unroll 1
  for (int step = 1; step < steps; ++step) {
    add_first_half();
    ring.leave_empty();
    stage = &ring.await_full();
    inputs += kStageTerms / 8;
#pragma unroll
    for (int pair = 0; pair < kAhead; ++pair) {
      add(pair);
      load(pair);
    }
  }
  add_first_half();
  ring.leave_empty();
#pragma unroll
  for (int pair = 0; pair < kAhead; ++pair) add(pair);
}

// A thread's sums[2 * half + i] is for the tile's row lane / 4 + 8 * half, and the input's row 2 * (lane % 4) + i.
template <typename T, int kRun>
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

  float totals[4];
  inputs += op.place_of(min(lane % 8, static_cast<int>(op.input.rows) - 1), lane / 8);
  for (int done = 0; done < op.steps; done += kRun) {
    float sums[4] = {};
    multiply<T>(sums, min(kRun, op.steps - done), ring, inputs + done * (kStageTerms / 8));
#pragma unroll
    for (int i = 0; i < 4; ++i) totals[i] = done == 0 ? sums[i] : sums[i] + totals[i];
  }

  const auto biased = [&](int i) {
    return op.bias.rows > 0 ? totals[i] + static_cast<float>(biases[i / 2]) : totals[i];
  };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (!exists(i) || (op.gated && i >= 2)) continue;
    const float value = activated<T>(op, biased(i), biased(i % 2 + 2));
    store_output<T>(op.output, /*accumulate=*/false, row_of_sum(i), col_of(i),
                    op.accumulate ? __fadd_rn(earlier_values[i], value) : value);
  }
}

// A sum restarts after kRun steps.
template <typename T, int kRun>
__device__ inline void run_block(const Arguments& op) {
  extern __shared__ Stage rings[];
  __shared__ Ring::Barriers barriers[kMostSummers * kMostStages];
  __shared__ volatile bool has_inputs;
  if (threadIdx.x == 0) has_inputs = false;
  if (threadIdx.x < kMostSummers * kMostStages) Ring::prepare(barriers[threadIdx.x]);
  __syncthreads();
  auto* const inputs = reinterpret_cast<uint4*>(rings + op.summers * op.stages);
  const int warp = threadIdx.x / kWarp;
  // A summer and its copier take their turns at different schedulers.
  const int summer = warp < kInputWarps ? kInputWarps - 1 - warp : warp - kInputWarps;
  const int first_tile = summer < op.summers ? blockIdx.x * op.summers + summer : op.tiles;
  Ring ring(rings + summer * op.stages, barriers + summer * kMostStages, op.stages);
  if (warp < kInputWarps) {
    stage_inputs<T>(op, inputs);
    if (threadIdx.x == 0) has_inputs = true;
    for (int tile = first_tile; tile < op.tiles; tile += gridDim.x * op.summers)
      multiply_tile<T, kRun>(op, tile, ring, inputs);
  } else {
    // The memory serves requests in turn, so every byte on its way delays the few loads that a step is waiting for.
    const int count = (small_quotient(op.tiles - first_tile - 1, gridDim.x * op.summers) + 1) * op.steps;
    Ring oldest = ring;
    int started = 0;
    int landed = 0;
    for (WeightCopier<T> copier(op, first_tile); !copier.is_done(); ++started) {
      for (; started - landed >= (has_inputs ? op.window : op.early_window); ++landed, oldest.advance())
        oldest.await_full();
      copier.copy_stage(ring);
      if (started == max(count - 1 - op.lead, 0)) admit_successor();
    }
    finish_copies();
  }
}
#endif

constexpr int kMostBlockThreads = (kInputWarps + kMostSummers) * kWarp;

template <typename T>
__global__ void __launch_bounds__(kMostBlockThreads, 2) linear_few_rows_kernel(const __grid_constant__ Arguments op) {
#if __CUDA_ARCH__ >= 800
  run_block<T, kRunSteps<T>>(op);
#endif
}

// What turns the first pair's operation, on a whole stack, into that of any pair.
struct Pairs {
  const int32_t* experts;
  ExpertRows rows;
  int of_input_row;
  bool are_settled;
};

// The grid's second dimension counts the pairs. Sums never restart, as in grouped_mma.cu.
template <typename T>
__global__ void __launch_bounds__(kMostBlockThreads, 2) linear_few_pairs_kernel(Arguments op, const Pairs pairs) {
#if __CUDA_ARCH__ >= 800
  if (!pairs.are_settled) await_predecessor();
  const int expert = __ldcg(pairs.experts + blockIdx.y);
  const int64_t start = pairs.rows.row(/*count=*/0, expert, 0);
  const int64_t first = max(-start, int64_t{0});
  const int64_t end = min(pairs.rows.each, op.weight.rows - start);
  if (end <= first) return await_predecessor();

  const auto move = [](Tensor& tensor, int64_t values) {
    tensor.data += values * (tensor.dtype == DType::f32 ? sizeof(float) : sizeof(T));
  };
  move(op.weight, (start + first) * op.weight.stride);
  move(op.input, blockIdx.y / pairs.of_input_row * op.input.stride);
  move(op.bias, expert * pairs.rows.each + first);
  move(op.output, blockIdx.y * op.output.stride + first);
  if (!op.gated) op.output.cols = end - first;
  run_block<T, 1 << 20>(op);
#endif
}

struct Launch {
  Arguments arguments;
  int64_t blocks;
  int threads;
  int64_t bytes;
};

// For an operation that has so many of the GPU's multiprocessors.
std::optional<Launch> plan_launch(const Gpu& gpu, int64_t processors, const Tensor& weight, const LinearOp& op) {
  const std::optional<Op> served = Op::of(weight, op);
  if (!served || !gpu.copies_in_background()) return std::nullopt;
  Arguments arguments{*served, weight};

  // Every warp gets the same number of tiles.
  arguments.tiles = static_cast<int>(ceil_div(op.output.cols, arguments.tile_cols()));
  const int64_t rounds = ceil_div(arguments.tiles, processors * kMostSummers);
  arguments.summers = static_cast<int>(ceil_div(arguments.tiles, processors * rounds));
  const int64_t stage_bytes = arguments.summers * static_cast<int64_t>(sizeof(Stage));
  arguments.stages = arguments.count_stages(gpu, stage_bytes, rounds);
  if (arguments.stages == 0) return std::nullopt;
  arguments.early_window = std::min<int>(ceil_div(kEarlyWindowBytes, stage_bytes), arguments.stages);
  arguments.window = std::min<int>(ceil_div(kWindowBytes, stage_bytes), arguments.stages);
  arguments.lead = kLeadBytes / stage_bytes;
  return Launch{arguments, ceil_div(arguments.tiles, rounds * arguments.summers),
                (kInputWarps + arguments.summers) * kWarp, arguments.stages * stage_bytes + arguments.input_bytes()};
}

}  // namespace

bool try_few_rows_linear(Queue& queue, const Tensor& weight, const LinearOp& op) {
  const std::optional<Launch> plan = plan_launch(queue.gpu, queue.gpu.multiprocessors, weight, op);
  if (!plan) return false;
  with_narrow_type(weight.dtype, [&]<typename T>(T) {
    reserve_shared(linear_few_rows_kernel<T>, plan->bytes);
    launch(queue, linear_few_rows_kernel<T>, plan->blocks, plan->threads, plan->bytes, plan->arguments);
  });
  return true;
}

bool try_few_pairs_linear(Queue& queue, const Tensor& stack, const ExpertLinearOp& op) {
  if (!op.transposes || op.rows.interleaved || op.accumulate || op.scale != 1) return false;
  const int64_t count = op.output.rows;
  const std::optional<Launch> plan =
      plan_launch(queue.gpu, std::max<int64_t>(queue.gpu.multiprocessors / count, 1), stack,
                  {.input = op.input.slice_rows(0, 1),
                   .norm = op.norm,
                   .bias = op.bias,
                   .output = op.output.slice_rows(0, 1),
                   .activation = op.activation,
                   .gated = op.activation != Activation::none});
  if (!plan) return false;
  const Pairs pairs{op.choices.experts.row<int32_t>(), op.rows, op.choices.pairs_of_row(op.input), op.is_second};
  with_narrow_type(stack.dtype, [&]<typename T>(T) {
    reserve_shared(linear_few_pairs_kernel<T>, plan->bytes);
    launch(queue, linear_few_pairs_kernel<T>, dim3(plan->blocks, count), plan->threads, plan->bytes, plan->arguments,
           pairs);
  });
  return true;
}

}  // namespace partita::cuda
