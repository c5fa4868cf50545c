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
  // In bytes.
  static constexpr uint32_t place_of(int row, int piece) { return (row * (kStageTerms / 8) + (piece ^ row % 8)) * 16; }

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
// read it. Addresses are in shared memory.
class Ring {
 public:
  struct Barriers {
    uint64_t full;
    uint64_t empty;
  };

  __device__ Ring(Stage* stages, Barriers* barriers, int size)
      : stages_(early(shared_address(stages))), barriers_(early(shared_address(barriers))), size_(size) {}

  __device__ static void prepare(Barriers& barriers) {
    asm volatile(
        "mbarrier.init.shared.b64 [%0], 32; mbarrier.init.shared.b64 [%0 + 8], 32;" ::"r"(shared_address(&barriers))
        : "memory");
  }

  __device__ uint32_t stage() const { return stages_ + place_ * sizeof(Stage); }
  __device__ void await_empty() const { await(empty(), parity_ ^ 1); }
  __device__ void leave_filling() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(full()) : "memory");
    advance();
  }
  __device__ void await_full() const { await(full(), parity_); }
  __device__ bool is_full() const {
    uint32_t ended;
    asm volatile("{ .reg .pred ended; mbarrier.test_wait.parity.shared.b64 ended, [%1], %2; selp.u32 %0, 1, 0, ended; }"
                 : "=r"(ended)
                 : "r"(full()), "r"(parity_)
                 : "memory");
    return ended != 0;
  }
  __device__ void release() const {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(empty()) : "memory");
  }
  __device__ void advance() {
    const bool wraps = ++place_ == size_;
    place_ = wraps ? 0 : place_;
    parity_ ^= wraps ? 1 : 0;
  }

 private:
  __device__ uint32_t full() const { return barriers_ + place_ * sizeof(Barriers); }
  __device__ uint32_t empty() const { return full() + offsetof(Barriers, empty); }

#if __CUDA_ARCH__ >= 900
#define PARTITA_WAIT "try_wait"
#else
#define PARTITA_WAIT "test_wait"
#endif
  __device__ static void await(uint32_t barrier, int parity) {
    asm volatile("{ .reg .pred ended; again: mbarrier." PARTITA_WAIT
                 ".parity.shared.b64 ended, [%0], %1; @!ended bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
  }
#undef PARTITA_WAIT

  uint32_t stages_;
  uint32_t barriers_;
  int size_;
  int place_ = 0;
  int parity_ = 0;
};

// Copies a summer's weights, tile after tile. The weight's last row stands in for rows beyond it.
template <typename T>
class WeightCopier {
 public:
  __device__ WeightCopier(const Arguments& op, int tile) : op_(op), tile_(tile) {
    // A weight is read once a step, so it leaves the cache before activations and keys do.
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy_));
  }

  __device__ bool is_done() const { return tile_ >= op_.tiles; }

  // ptxas 13.0 makes an illegal instruction of these copies if it knows that a warp agrees on the ring's address.
  __device__ void copy_stage(Ring& ring) {
    const int lane = threadIdx.x % kWarp;
    const int width = op_.output.cols;
    if (step_ == 0) {
#pragma unroll
      for (int row = 0; row < kTileRows; ++row) {
        const int col = min(tile_ * op_.tile_cols() + (op_.gated ? row % 8 : row), width - 1);
        sources_[row] = row_of<T>(op_.weight, col + (op_.gated && row >= 8 ? width : 0)) + lane * 8;
      }
    }
    const int bytes = step_ * kStageTerms + lane * 8 < static_cast<int>(op_.weight.cols) ? 16 : 0;
    ring.await_empty();
#pragma unroll
    for (int row = 0; row < kTileRows; ++row) {
      asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(
                       ring.stage() + Stage::place_of(row, lane)),
                   "l"(sources_[row] + step_ * kStageTerms), "r"(bytes), "l"(policy_)
                   : "memory");
    }
    ring.leave_filling();
    if (++step_ < op_.steps) return;
    step_ = 0;
    tile_ += gridDim.x * op_.summers;
  }

 private:
  const Arguments& op_;
  uint64_t policy_;
  const T* sources_[kTileRows];
  int tile_;
  int step_ = 0;
};

// The sums over `steps` stages. This lane's row of an 8 x 8 matrix begins at `inputs`, and at `own` in a stage.
//
// Each link of the chain of sums waits 24 cycles for the one before, and all else must fit into those gaps. So the
// factors are loaded some links ahead, and a warp learns early whether the next stage is full. While it is, the loop
// has no other branch.
template <typename T>
__device__ inline void multiply(float (&sums)[4], int steps, Ring& ring, uint32_t inputs, uint32_t own) {
  constexpr int kPairs = kStageTerms / 32;  // of links
  constexpr int kAhead = 2;
  const auto load_factors = [](uint32_t address) { return load_matrices<false>(shared_at<uint4>(address)); };
  uint4 x[kAhead] = {};
  uint4 w[kAhead][2] = {};
  const auto add = [&](int pair) {
    const auto& [low, high] = w[pair];
    mma<T>(sums, low.x, low.y, low.z, low.w, x[pair].x, x[pair].y);
    mma<T>(sums, high.x, high.y, high.z, high.w, x[pair].z, x[pair].w);
  };
  const uint32_t end = inputs + steps * kStageTerms * sizeof(T);
#pragma unroll 1
  do {
    ring.await_full();
    bool is_full;
#pragma unroll 1
    do {
      const Ring read = ring;
      ring.advance();
      const uint32_t stage = read.stage() + own;
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        add(pair % kAhead);
        x[pair % kAhead] = load_factors(inputs + pair * 64);
#pragma unroll
        for (int i = 0; i < 2; ++i)
          w[pair % kAhead][i] = load_factors((stage ^ (pair % 2 * 64 + i * 32)) + pair / 2 * 128);
        if (pair == kPairs / 2) is_full = ring.is_full();
      }
      read.release();
      inputs += kStageTerms * sizeof(T);
    } while (is_full && inputs != end);
  } while (inputs != end);
#pragma unroll
  for (int pair = 0; pair < kAhead; ++pair) add(pair);
}

// A thread's outputs of a summer's tiles. Its sums[2 * half + i] is for the tile's row lane / 4 + 8 * half, and the
// input's row 2 * (lane % 4) + i.
//
// What needs no input is done on making this, and the rest is done to all four sums at once.
template <typename T>
class TileOutputs {
 public:
  __device__ TileOutputs(const Arguments& op, int tile) : op_(op), is_wide_(op.output.dtype == DType::f32) {
    turn_to(tile);
  }

  __device__ void turn_to(int tile) {
    const Arguments& op = op_;
    const int row = threadIdx.x % 4 * 2;
    const int col = tile * op.tile_cols() + threadIdx.x % kWarp / 4;
    const int width = op.output.cols;
    const int bytes = is_wide_ ? sizeof(float) : sizeof(T);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own_col = col + (op.gated ? 0 : i / 2 * 8);
      const bool exists = own_col < width && row + i % 2 < op.output.rows && !(op.gated && i >= 2);
      places_[i] = early(exists ? op.output.data + ((row + i % 2) * op.output.stride + own_col) * bytes : nullptr);
      if (i % 2 == 0 && op.bias.rows > 0 && own_col < width)
        biases_[i / 2] = row_of<T>(op.bias, 0)[own_col + (op.gated ? i / 2 * width : 0)];
    }
  }

  __device__ void load_earlier_values() {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (op_.accumulate && places_[i] != nullptr) earlier_[i] = __ldcg(reinterpret_cast<const float*>(places_[i]));
    }
  }

  __device__ void finish(float (&values)[4]) const {
    const auto each = [&](auto function) {
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = function(values[i], i);
    };
    if (op_.bias.rows > 0) each([&](float x, int i) { return x + static_cast<float>(biases_[i / 2]); });
    if (op_.activation != Activation::none) {
      each([](float x, int /*i*/) { return unpack<T>(pack<T>(x, 0)).x; });
      const float ups[2]{values[2], values[3]};
      if (op_.activation == Activation::relu) {
        each([](float x, int /*i*/) { return relu(x); });
      } else if (op_.activation == Activation::gelu) {
        each([](float x, int /*i*/) { return gelu(x); });
      } else {
        each([gate = SigmoidGate::of(op_.activation)](float x, int /*i*/) { return sigmoid_gated(gate, x); });
      }
      if (op_.gated) each([&](float x, int i) { return __fmul_rn(x, ups[i % 2]); });
    }
    if (op_.accumulate) each([&](float x, int i) { return __fadd_rn(earlier_[i], x); });
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm volatile(
          "{ .reg .pred exists, wide, narrow; setp.ne.u64 exists, %0, 0; setp.ne.and.b32 wide|narrow, %1, 0, exists;"
          " @wide st.global.f32 [%0], %2; @narrow st.global.b16 [%0], %3; }" ::"l"(places_[i]),
          "r"(int{is_wide_}), "f"(values[i]), "h"(static_cast<uint16_t>(pack<T>(values[i], 0)))
          : "memory");
    }
  }

 private:
  const Arguments& op_;
  bool is_wide_;
  std::byte* places_[4];  // null where there is no output
  T biases_[2] = {};
  float earlier_[4] = {};
};

// The warps that stage the inputs call it, and then set the flag at `has_inputs`. `first_tile` is beyond the last in
// those that do no more.
template <typename T, int kRun>
__device__ inline void multiply_tiles(const Arguments& op, int first_tile, Ring& ring, uint32_t inputs,
                                      uint32_t has_inputs) {
  const int lane = threadIdx.x % kWarp;
  const uint32_t own_inputs = early(inputs + op.place_of(min(lane % 8, static_cast<int>(op.input.rows) - 1), lane / 8));
  const uint32_t own_weights = early(Stage::place_of(lane % 16, lane / 16));
  const auto multiply_tile = [&](TileOutputs<T>& outputs) {
    outputs.load_earlier_values();
    float totals[4];
    int done = 0;
    do {
      float sums[4] = {};
      multiply<T>(sums, min(kRun, op.steps - done), ring, own_inputs + done * kStageTerms * sizeof(T), own_weights);
#pragma unroll
      for (int i = 0; i < 4; ++i) totals[i] = done == 0 ? sums[i] : sums[i] + totals[i];
    } while ((done += kRun) < op.steps);
    outputs.finish(totals);
  };
  TileOutputs<T> outputs(op, first_tile);
  stage_inputs<T>(op, inputs);
  shared_at<volatile bool>(has_inputs) = true;
  if (first_tile >= op.tiles) return;
  for (int tile = first_tile;;) {
    multiply_tile(outputs);
    if ((tile += gridDim.x * op.summers) >= op.tiles) return;
    outputs.turn_to(tile);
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
  const uint32_t inputs = shared_address(rings + op.summers * op.stages);
  const int warp = threadIdx.x / kWarp;
  // A summer and its copier take their turns at different schedulers.
  const int summer = warp < kInputWarps ? kInputWarps - 1 - warp : warp - kInputWarps;
  const int first_tile = summer < op.summers ? blockIdx.x * op.summers + summer : op.tiles;
  Ring ring(rings + summer * op.stages, barriers + summer * kMostStages, op.stages);
  if (warp < kInputWarps) {
    multiply_tiles<T, kRun>(op, first_tile, ring, inputs, early(shared_address(const_cast<bool*>(&has_inputs))));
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
