// A whole LinearOp in one kernel, for up to 16 rows of 16-bit values. Its time is the time to read the weight, so a
// block loads its first weights while the previous kernel is still running.
//
// A block makes 16 columns of the product, and its warps split the sum. The weights are the tensor cores' left
// operand. A lane reads eight neighbouring weights and the eight inputs that go with them; that permutes the terms
// of a sum, which does not change it.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kMaxRows = 16;
constexpr int kMaxRowsWithNorm = 4;  // every block reads each row in fp32, which costs more than a kernel beyond this
constexpr int kTileRows = 8;         // of the input, in one product on tensor cores
constexpr int kColumns = 16;
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kLoads = 8;               // 16-byte loads in flight for each of a lane's two weight rows
constexpr int kSpan = kLoads * 4 * 8;   // terms that a warp sums in one round
constexpr int kRound = kWarps * kSpan;  // and that a block does

struct Arguments {
  Tensor weight;
  Tensor input;
  Norm norm;
  Tensor bias;
  Tensor output;
  Activation activation;
  bool gated;
  bool accumulate;
};

#if __CUDA_ARCH__ >= 800
// A weight is read once a step, so it leaves the cache before activations and keys do.
__device__ inline uint64_t streaming_policy() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  return policy;
}
#endif

__device__ inline uint4 load_weights(const void* address, bool in_range) {
  uint4 bits{};
#if __CUDA_ARCH__ >= 800
  const uint64_t policy = streaming_policy();
  if (in_range) {
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(address), "l"(policy));
  }
#else
  if (in_range) bits = __ldg(static_cast<const uint4*>(address));
#endif
  return bits;
}

// The same, to shared memory and in the background. Turing has no such copy, and is never asked for one.
__device__ inline void start_copying_weights(uint4& target, const void* address, bool in_range) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(shared_address(&target)),
      "l"(address), "r"(in_range ? 16 : 0), "l"(streaming_policy())
      : "memory");
#endif
}

// A lane's two weight rows, and its place among the terms of a round.
template <typename T>
struct Lane {
  // When gated, the block's second eight weight rows are the factors of its first eight.
  __device__ Lane(const Arguments& op, int first_col) : depth(op.weight.cols) {
    const int width = op.output.cols;
    const int low_row = min(first_col + group(), width - 1);
    low = row_of<T>(op.weight, low_row);
    high = row_of<T>(op.weight, op.gated ? low_row + width : min(first_col + group() + 8, width - 1));
  }

  __device__ static int group() { return threadIdx.x % kWarp / 4; }
  __device__ static int offset(int load) { return load * 32 + threadIdx.x % 4 * 8; }

  int depth;
  const T* low;
  const T* high;
};

template <typename T>
__device__ inline void add_products(float (&sums)[4], const uint4& low, const uint4& high, const uint4& x) {
  mma<T>(sums, low.x, high.x, low.y, high.y, x.x, x.y);
  mma<T>(sums, low.z, high.z, low.w, high.w, x.z, x.w);
}

// The two ways to sum. Each starts to load the weights of the round at `start` when it is made, and those of the next
// round in `add_round`.

// For one tile of rows. Weights wait in registers, and inputs pass through shared memory. An RMS norm's weight is
// applied on the way; its factor, which needs the whole row, scales the product.
template <typename T, int kRows, bool kNorm>
class OneTile {
 public:
  static constexpr int kTiles = 1;
  static constexpr bool kHasNorm = kNorm;
  static constexpr size_t kSharedBytes = 0;

  __device__ OneTile(const Arguments& op, const Lane<T>& lane, int start) {
    fetch_norm(op, lane, start);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) fetch(lane, start, i);
  }

  __device__ void add_round(const Arguments& op, const Lane<T>& lane, int start, float (&sums)[1][4]) {
    constexpr int kStride = kSpan + 32;  // puts neighbouring rows on different banks
    static_assert(kSpan == kWarp * 8, "a lane stages eight inputs a round");
    __shared__ alignas(16) T staged[kWarps][kRows][kStride];
    auto& rows = staged[threadIdx.x / kWarp];
    const int own = threadIdx.x % kWarp * 8;
    // One branch for all rows, so that their loads are in flight together. Spare rows repeat the last.
    if (start + own < lane.depth) {
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        *reinterpret_cast<uint4*>(&rows[row][own]) = load_inputs(op.input, row, start + own);
    } else {
#pragma unroll
      for (int row = 0; row < kRows; ++row) *reinterpret_cast<uint4*>(&rows[row][own]) = uint4();
    }
    __syncwarp();
    fetch_norm(op, lane, start + kRound);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      add_products<T>(sums[0], low_[i], high_[i],
                      *reinterpret_cast<const uint4*>(&rows[lane.group() % kRows][lane.offset(i)]));
      fetch(lane, start + kRound, i);
    }
    __syncwarp();
  }

  float squares[kRows] = {};  // of this lane's inputs

 private:
  __device__ void fetch(const Lane<T>& lane, int start, int load) {
    const int col = start + lane.offset(load);
    low_[load] = load_weights(lane.low + col, col < lane.depth);
    high_[load] = load_weights(lane.high + col, col < lane.depth);
  }

  __device__ void fetch_norm(const Arguments& op, const Lane<T>& lane, int start) {
    const int col = start + threadIdx.x % kWarp * 8;
    if constexpr (kNorm) norm_bits_ = load_weights(row_of<T>(op.norm.weight, 0) + col, col < lane.depth);
  }

  __device__ uint4 load_inputs(const Tensor& input, int row, int col) {
    const int source = kRows == 1 ? 0 : min(row, static_cast<int>(input.rows) - 1);
    if constexpr (kNorm) {
      const auto x = *reinterpret_cast<const Eight<float>*>(row_of<float>(input, source) + col);
      const auto& weight = reinterpret_cast<const Eight<T>&>(norm_bits_);
#pragma unroll
      for (int i = 0; i < 8; ++i) squares[row] += x[i] * x[i];
      return {pack<T>(x[0] * weight[0], x[1] * weight[1]), pack<T>(x[2] * weight[2], x[3] * weight[3]),
              pack<T>(x[4] * weight[4], x[5] * weight[5]), pack<T>(x[6] * weight[6], x[7] * weight[7])};
    } else {
      return *reinterpret_cast<const uint4*>(row_of<T>(input, source) + col);
    }
  }

  uint4 low_[kLoads];
  uint4 high_[kLoads];
  uint4 norm_bits_{};
};

// For more rows. Their inputs take the registers, so each lane's weights wait in shared memory of its own.
template <typename T>
class TwoTiles {
  using Waiting = uint4[kLoads][2][kThreads];

 public:
  static constexpr int kTiles = 2;
  static constexpr bool kHasNorm = false;
  static constexpr size_t kSharedBytes = sizeof(Waiting);

  __device__ TwoTiles(const Arguments& /*op*/, const Lane<T>& lane, int start) {
#pragma unroll
    for (int i = 0; i < kLoads; ++i) fetch(lane, start, i);
  }

  __device__ void add_round(const Arguments& op, const Lane<T>& lane, int start, float (&sums)[kTiles][4]) {
    uint4 x[kLoads][kTiles];
#pragma unroll
    for (int i = 0; i < kLoads * kTiles; ++i) {
      const int row = i % kTiles * kTileRows + lane.group();
      const int col = start + lane.offset(i / kTiles);
      const bool exists = row < op.input.rows && col < lane.depth;
      x[i / kTiles][i % kTiles] = exists ? *reinterpret_cast<const uint4*>(row_of<T>(op.input, row) + col) : uint4();
    }
    finish_copies();
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint4 low = waiting(i, 0);
      const uint4 high = waiting(i, 1);
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) add_products<T>(sums[tile], low, high, x[i][tile]);
      if (start + kRound < lane.depth) fetch(lane, start + kRound, i);
    }
  }

 private:
  __device__ static uint4& waiting(int load, int half) {
    extern __shared__ uint4 waiting_weights[];
    return reinterpret_cast<Waiting&>(waiting_weights)[load][half][threadIdx.x];
  }

  __device__ static void fetch(const Lane<T>& lane, int start, int load) {
    const int col = start + lane.offset(load);
    start_copying_weights(waiting(load, 0), lane.low + col, col < lane.depth);
    start_copying_weights(waiting(load, 1), lane.high + col, col < lane.depth);
  }
};

template <typename T, typename Summer>
__global__ void __launch_bounds__(kThreads, 2) few_rows_kernel(const Arguments op) {
  static_assert(kThreads == kMaxRows * kColumns, "a thread finishes one output");
  __shared__ float partial[kWarps][Summer::kTiles * kTileRows][kColumns + 1];
  __shared__ float partial_squares[kWarps][kMaxRowsWithNorm];
  admit_successor();

  const int warp = threadIdx.x / kWarp;
  const int width = op.output.cols;
  const int first_col = blockIdx.x * (op.gated ? kColumns / 2 : kColumns);
  const Lane<T> lane(op, first_col);
  Summer summer(op, lane, warp * kSpan);

  // The thread that finishes an output reads its bias now, and its old value beside the inputs if a register is spare.
  const int row = threadIdx.x / kColumns;
  const int offset = threadIdx.x % kColumns;
  const int col = first_col + offset;
  const bool finishes = row < op.input.rows && col < width && !(op.gated && offset >= kColumns / 2);
  const auto bias_at = [&](int place) {
    return finishes && place < op.bias.cols ? static_cast<float>(row_of<T>(op.bias, 0)[place]) : 0;
  };
  const auto read_old_value = [&] { return finishes && op.accumulate ? row_of<float>(op.output, row)[col] : 0; };
  const float bias = bias_at(col);
  const float factor_bias = bias_at(width + col);
  await_predecessor();
  const float old_value = Summer::kHasNorm ? 0 : read_old_value();

  float sums[Summer::kTiles][4] = {};
  for (int start = warp * kSpan; start < lane.depth; start += kRound) summer.add_round(op, lane, start, sums);

#pragma unroll
  for (int i = 0; i < Summer::kTiles * 4; ++i) {
    partial[warp][i / 4 * kTileRows + threadIdx.x % 4 * 2 + i % 2][lane.group() + i / 2 % 2 * 8] = sums[i / 4][i % 4];
  }
  if constexpr (Summer::kHasNorm) {
#pragma unroll
    for (int i = 0; i < sizeof(summer.squares) / sizeof(float); ++i) {
      const float total = reduce_lanes(summer.squares[i], Sum());
      if (threadIdx.x % kWarp == 0) partial_squares[warp][i] = total;
    }
  }
  __syncthreads();
  if (!finishes) return;

  float value = 0;
  float gate_factor = 0;
  float squares = 0;
#pragma unroll
  for (int source = 0; source < kWarps; ++source) {
    value += partial[source][row][offset];
    if (op.gated) gate_factor += partial[source][row][offset + kColumns / 2];
    if constexpr (Summer::kHasNorm) squares += partial_squares[source][row];
  }
  const float scale = Summer::kHasNorm ? op.norm.scale * rsqrtf(squares / lane.depth + op.norm.epsilon) : 1;
  value = apply(op.activation, value * scale + bias);
  if (op.gated) value *= gate_factor * scale + factor_bias;
  if (op.output.dtype == DType::f32) {
    row_of<float>(op.output, row)[col] = (Summer::kHasNorm ? read_old_value() : old_value) + value;
  } else {
    row_of<T>(op.output, row)[col] = static_cast<T>(value);
  }
}

template <typename T, typename Summer>
void launch_summer(Queue& queue, const Arguments& op) {
  if (Summer::kSharedBytes > 0) reserve_shared(few_rows_kernel<T, Summer>, Summer::kSharedBytes);
  launch(queue, few_rows_kernel<T, Summer>, ceil_div(op.weight.rows, kColumns), kThreads, Summer::kSharedBytes, op);
}

template <typename T, bool kNorm>
void launch_rows(Queue& queue, const Arguments& op) {
  const int64_t rows = op.input.rows;
  if (rows == 1) return launch_summer<T, OneTile<T, 1, kNorm>>(queue, op);
  if (rows == 2) return launch_summer<T, OneTile<T, 2, kNorm>>(queue, op);
  if (rows <= kMaxRowsWithNorm) return launch_summer<T, OneTile<T, kMaxRowsWithNorm, kNorm>>(queue, op);
  if (rows <= kTileRows) return launch_summer<T, OneTile<T, kTileRows, false>>(queue, op);
  launch_summer<T, TwoTiles<T>>(queue, op);
}

// Inputs are rounded before they are scaled, which fp16 lacks the range for.
bool can_fuse(const Norm& norm, int64_t rows) {
  return rows <= kMaxRowsWithNorm && norm.kind == NormKind::rms && norm.weight.dtype == DType::bf16 &&
         norm.bias.empty() && rows_aligned(norm.weight);
}

}  // namespace

bool try_few_rows_linear(Queue& queue, const Tensor& weight, const LinearOp& op) {
  // With two tiles, cuBLASLt reads a weight faster once it has started, which repays its start on a large one.
  constexpr int64_t kMostBytesForTwoTiles = 48 << 20;
  const bool takes_two_tiles = queue.gpu.copies_in_background() && weight.bytes() <= kMostBytesForTwoTiles;
  const int most_rows = takes_two_tiles ? kMaxRows : kTileRows;
  if (weight.dtype == DType::f32 || op.input.rows > most_rows || weight.cols % 8 != 0 || !rows_aligned(weight) ||
      !rows_aligned(op.input) || (op.norm && !can_fuse(*op.norm, op.input.rows))) {
    return false;
  }
  const Arguments arguments{weight,   op.input,     op.norm.value_or(Norm{}), op.bias, op.output, op.activation,
                            op.gated, op.accumulate};
  with_narrow_type(weight.dtype, [&]<typename T>(T) {
    op.norm ? launch_rows<bf16, true>(queue, arguments) : launch_rows<T, false>(queue, arguments);
  });
  return true;
}

}  // namespace partita::cuda
