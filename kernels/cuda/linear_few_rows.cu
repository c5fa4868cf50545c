// A whole LinearOp, with its norm, for up to eight rows of 16-bit values. Its time is that of reading the weight, so a
// block takes at most half of a multiprocessor, and fills its shared memory with weights while the previous kernel is
// still running (few_rows_weights.cuh).
//
// A warp sums sixteen rows of the weight from end to end, as the tensor cores' left factor. Another warp copies them
// for it. With a few pairs of a token and an expert, each pair is such an operation, and they share one launch.
#include "kernels/cuda/expert_launchers.h"
#include "kernels/cuda/few_rows_weights.cuh"
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/tensor_maps.cuh"

namespace partita::cuda {
namespace {

using namespace few_rows;

constexpr int kMostSummers = kInputWarps;  // each has a copier, in a further warp

#if __CUDA_ARCH__ >= 800

// The sums over `steps` stages. This lane's row of an 8 x 8 matrix begins at `inputs`, and at `own` in a stage.
//
// Each link of the chain of sums waits 24 cycles for the one before, and all else must fit into those gaps. So the
// factors are loaded a slice ahead, and a warp learns early whether the next stage is full. While it is, the loop has
// no other branch. Without the __syncwarp, the compiler moves each load down to the link that needs it.
template <typename T>
__device__ inline void multiply(float (&sums)[4], int steps, Ring& ring, uint32_t inputs, uint32_t own) {
  // Of a slice, which has four links.
  struct Factors {
    uint4 x[2];
    uint4 w[4];
  };
  const auto load = [](uint32_t address) { return load_matrices<false>(shared_at<uint4>(address)); };
  const auto add = [&](const Factors& factors) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4& x = factors.x[i / 2];
      const uint4& w = factors.w[i];
      mma<T>(sums, w.x, w.y, w.z, w.w, i % 2 == 0 ? x.x : x.z, i % 2 == 0 ? x.y : x.w);
    }
  };
  Factors held = {};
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
      for (int slice = 0; slice < Stage::kSlices; ++slice) {
        Factors next;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (i % 2 == 0) next.x[i / 2] = load(inputs + slice * 128 + i * 32);
          next.w[i] = load((stage ^ i * 32) + slice * Stage::kSliceBytes);
        }
        if (slice == Stage::kSlices - 2) is_full = ring.is_full();
        add(held);
        held = next;
        __syncwarp();
      }
      read.release();
      inputs += kStageTerms * sizeof(T);
    } while (is_full && inputs != end);
  } while (inputs != end);
  add(held);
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
template <typename T, int kChunks, int kRun>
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
  constexpr bool kHasRoomForOutputs = kChunks <= 4;  // in the registers, while the inputs are there
  if (!kHasRoomForOutputs) stage_inputs<T, kChunks>(op, inputs);
  TileOutputs<T> outputs(op, first_tile);
  if (kHasRoomForOutputs) stage_inputs<T, kChunks>(op, inputs);
  shared_at<volatile bool>(has_inputs) = true;
  if (first_tile >= op.tiles) return;
  for (int tile = first_tile;;) {
    multiply_tile(outputs);
    if ((tile += gridDim.x * op.summers) >= op.tiles) return;
    outputs.turn_to(tile);
  }
}

// A sum restarts after kRun steps.
template <typename T, int kChunks, int kRun, typename Copier>
__device__ inline void run_block(const Arguments& op, Copier copier) {
  extern __shared__ __align__(1024) Stage rings[];
  __shared__ Ring::Barriers barriers[kMostSummers * kMostStages];
  __shared__ volatile bool has_inputs;
  if (threadIdx.x == 0) has_inputs = false;
  const int warp = uniform(threadIdx.x / kWarp);
  // A warp's lanes would make their barriers one after another.
#pragma unroll 1
  for (int i = warp; i < op.summers * op.stages; i += kInputWarps + op.summers) {
    if (threadIdx.x % kWarp == 0) Ring::prepare(barriers[i], Copier::kFillers);
  }
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  hopper::publish_barriers();
#endif
  __syncthreads();
  // A summer and its copier take their turns at different schedulers.
  const int summer = warp < kInputWarps ? kInputWarps - 1 - warp : warp - kInputWarps;
  const int first_tile = summer < op.summers ? blockIdx.x * op.summers + summer : op.tiles;
  const uint32_t own_stages = shared_address(rings + summer * op.stages);
  const uint32_t own_barriers = shared_address(barriers + summer * op.stages);
  if (warp < kInputWarps) {
    Ring ring(early(own_stages), early(own_barriers), op.stages);
    multiply_tiles<T, kChunks, kRun>(op, first_tile, ring, shared_address(rings + op.summers * op.stages),
                                     early(shared_address(const_cast<bool*>(&has_inputs))));
  } else if (first_tile < op.tiles) {
    copy_weights<T>(op, copier, Ring(own_stages, own_barriers, op.stages), first_tile, has_inputs);
  }
}
#endif

constexpr int kMostBlockThreads = (kInputWarps + kMostSummers) * kWarp;

template <typename T, int kChunks>
__global__ void __launch_bounds__(kMostBlockThreads, 2) linear_few_rows_kernel(const __grid_constant__ Arguments op) {
#if __CUDA_ARCH__ >= 800
  run_block<T, kChunks, kRunSteps<T>>(op, LaneCopier<T>(op));
#endif
}

template <typename T, int kChunks>
__global__ void __launch_bounds__(kMostBlockThreads, 2)
    linear_few_rows_hopper_kernel(const __grid_constant__ Arguments op, const __grid_constant__ CUtensorMap map) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  if (threadIdx.x == kInputWarps * kWarp) hopper::prefetch_map(map);
  run_block<T, kChunks, kRunSteps<T>>(op, BoxCopier(op, map));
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
template <typename T, int kChunks>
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
  run_block<T, kChunks, 1 << 20>(op, LaneCopier<T>(op));
#endif
}

struct Launch {
  template <typename Kernel, typename... Others>
  void run(Queue& queue, Kernel kernel, int64_t copies, const Others&... others) const {
    reserve_shared(kernel, bytes);
    prefer_shared(kernel);
    launch(queue, kernel, dim3(blocks, copies), threads, bytes, arguments, others...);
  }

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
  arguments.pace = Pace(stage_bytes, arguments.stages);
  return Launch{arguments, ceil_div(arguments.tiles, rounds * arguments.summers),
                (kInputWarps + arguments.summers) * kWarp, arguments.stages * stage_bytes + arguments.input_bytes()};
}

template <typename Body>
void with_variant(const Arguments& op, Body body) {
  with_narrow_type(op.weight.dtype, [&]<typename T>(T) {
    const int chunks = op.chunks_of_warp();
    chunks == 0   ? body.template operator()<T, 0>()
    : chunks == 2 ? body.template operator()<T, 2>()
    : chunks == 4 ? body.template operator()<T, 4>()
                  : body.template operator()<T, 8>();
  });
}

}  // namespace

bool try_few_rows_linear(Queue& queue, const Tensor& weight, const LinearOp& op) {
  const std::optional<Launch> plan = plan_launch(queue.gpu, queue.gpu.multiprocessors, weight, op);
  if (!plan) return false;
  with_variant(plan->arguments, [&]<typename T, int kChunks>() {
    if (!queue.gpu.has_wgmma() || weight.cols % LinearTiling::kSlice != 0)
      return plan->run(queue, linear_few_rows_kernel<T, kChunks>, 1);
    plan->run(queue, linear_few_rows_hopper_kernel<T, kChunks>, 1,
              map_of_factor(weight, op.gated ? 2 : 1, kTileRows, Stage::kSlices));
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
  with_variant(plan->arguments,
               [&]<typename T, int kChunks>() { plan->run(queue, linear_few_pairs_kernel<T, kChunks>, count, pairs); });
  return true;
}

}  // namespace partita::cuda
