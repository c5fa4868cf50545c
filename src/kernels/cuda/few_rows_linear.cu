// A whole LinearOp in one kernel, for up to eight 16-bit rows. Its time is the time to read the weight, so a block
// loads its first weights while the previous kernel is still running.
//
// A block makes 16 columns of the product, and its warps split the sum. The weights are the tensor cores' left
// operand. A lane reads eight neighbouring weights and the eight inputs that go with them; that permutes the terms
// of a sum, which does not change it.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kMaxRows = 8;
constexpr int kColumns = 16;
constexpr int kWarps = 8;
constexpr int kLoads = 8;                  // 16-byte loads in flight for each of a lane's two weight rows
constexpr int kSpan = kLoads * 4 * 8;      // terms that a warp sums in one round
constexpr int kRound = kWarps * kSpan;     // and that a block does
constexpr int kStagedStride = kSpan + 32;  // puts neighbouring rows on different banks
static_assert(kSpan == kWarp * 8, "a lane stages eight inputs a round");

__device__ inline uint4 load_weights(const void* address, bool in_range) {
  uint4 bits{};
  if (in_range) {
    asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "l"(address));
  }
  return bits;
}

// Eight inputs. An RMS norm's weight is applied here; its factor, which needs the whole row, scales the product.
template <typename T, bool kNorm>
__device__ inline uint4 load_inputs(const Tensor& input, int row, int col, const uint4& norm_bits, float& squares) {
  if (col >= input.cols) return {};
  if constexpr (kNorm) {
    const auto x = *reinterpret_cast<const Eight<float>*>(row_of<float>(input, row) + col);
    const auto& weight = reinterpret_cast<const Eight<T>&>(norm_bits);
#pragma unroll
    for (int i = 0; i < 8; ++i) squares += x[i] * x[i];
    return {pack<T>(x[0] * weight[0], x[1] * weight[1]), pack<T>(x[2] * weight[2], x[3] * weight[3]),
            pack<T>(x[4] * weight[4], x[5] * weight[5]), pack<T>(x[6] * weight[6], x[7] * weight[7])};
  } else {
    return *reinterpret_cast<const uint4*>(row_of<T>(input, row) + col);
  }
}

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

template <typename T, bool kNorm, int kRows>
__global__ void __launch_bounds__(kWarps* kWarp, 2) few_rows_kernel(const Arguments op) {
  __shared__ alignas(16) T staged[kWarps][kRows][kStagedStride];
  __shared__ float partial[kWarps][kMaxRows][kColumns + 1];
  __shared__ float partial_squares[kWarps][kRows];
  admit_successor();

  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int group = lane / 4;
  const int depth = op.weight.cols;
  const int rows = op.input.rows;
  const int width = op.output.cols;

  // When gated, the block's second eight weight rows are the factors of its first eight.
  const int first_col = blockIdx.x * (op.gated ? kColumns / 2 : kColumns);
  const int low_row = min(first_col + group, width - 1);
  const int high_row = op.gated ? low_row + width : min(first_col + group + 8, width - 1);
  const T* low = row_of<T>(op.weight, low_row);
  const T* high = row_of<T>(op.weight, high_row);
  const T* norm_weight = row_of<T>(op.norm.weight, 0);

  const int quarter = lane % 4 * 8;
  int start = warp * kSpan;
  uint4 low_bits[kLoads];
  uint4 high_bits[kLoads];
  uint4 norm_bits = load_weights(norm_weight + start + lane * 8, kNorm && start + lane * 8 < depth);
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int col = start + i * 32 + quarter;
    low_bits[i] = load_weights(low + col, col < depth);
    high_bits[i] = load_weights(high + col, col < depth);
  }
  // The thread that finishes an output reads its bias now, and its old value beside the inputs.
  const int out_row = threadIdx.x / kColumns;
  const int out_offset = threadIdx.x % kColumns;
  const int out_col = first_col + out_offset;
  const bool finishes = out_row < rows && out_col < width && !(op.gated && out_offset >= kColumns / 2);
  const auto bias_at = [&](int col) {
    return finishes && col < op.bias.cols ? static_cast<float>(row_of<T>(op.bias, 0)[col]) : 0;
  };
  const float bias = bias_at(out_col);
  const float factor_bias = bias_at(width + out_col);
  await_predecessor();
  const float old_value = finishes && op.accumulate ? row_of<float>(op.output, out_row)[out_col] : 0;

  float sums[4] = {};
  float squares[kRows] = {};
  for (; start < depth; start += kRound) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const int col = row < rows ? start + lane * 8 : depth;
      *reinterpret_cast<uint4*>(&staged[warp][row][lane * 8]) =
          load_inputs<T, kNorm>(op.input, row, col, norm_bits, squares[row]);
    }
    __syncwarp();
    const int next = start + kRound;
    norm_bits = load_weights(norm_weight + next + lane * 8, kNorm && next + lane * 8 < depth);
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint4 x = *reinterpret_cast<const uint4*>(&staged[warp][group % kRows][i * 32 + quarter]);
      mma<T>(sums, low_bits[i].x, high_bits[i].x, low_bits[i].y, high_bits[i].y, x.x, x.y);
      mma<T>(sums, low_bits[i].z, high_bits[i].z, low_bits[i].w, high_bits[i].w, x.z, x.w);
      const int col = next + i * 32 + quarter;
      low_bits[i] = load_weights(low + col, col < depth);
      high_bits[i] = load_weights(high + col, col < depth);
    }
    __syncwarp();
  }

#pragma unroll
  for (int i = 0; i < 4; ++i) partial[warp][lane % 4 * 2 + i % 2][group + i / 2 * 8] = sums[i];
  if constexpr (kNorm) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float total = reduce_lanes(squares[row], Sum());
      if (lane == 0) partial_squares[warp][row] = total;
    }
  }
  __syncthreads();
  if (!finishes) return;

  float value = 0;
  float gate_factor = 0;
  float row_squares = 0;
#pragma unroll
  for (int source = 0; source < kWarps; ++source) {
    value += partial[source][out_row][out_offset];
    if (op.gated) gate_factor += partial[source][out_row][out_offset + kColumns / 2];
    if constexpr (kNorm) row_squares += partial_squares[source][out_row];
  }
  const float scale = kNorm ? op.norm.scale * rsqrtf(row_squares / depth + op.norm.epsilon) : 1;
  value = apply(op.activation, value * scale + bias);
  if (op.gated) value *= gate_factor * scale + factor_bias;
  if (op.output.dtype == DType::f32) {
    row_of<float>(op.output, out_row)[out_col] = old_value + value;
  } else {
    row_of<T>(op.output, out_row)[out_col] = static_cast<T>(value);
  }
}

template <typename T, bool kNorm>
auto kernel_for(int64_t rows) {
  if (rows == 1) return few_rows_kernel<T, kNorm, 1>;
  return rows <= 4 ? few_rows_kernel<T, kNorm, 4> : few_rows_kernel<T, kNorm, kMaxRows>;
}

// Inputs are rounded before they are scaled, which fp16 lacks the range for.
bool can_fuse(const Norm& norm) {
  return norm.kind == NormKind::rms && norm.weight.dtype == DType::bf16 && norm.bias.empty() &&
         rows_aligned(norm.weight);
}

}  // namespace

bool try_few_rows_linear(Queue& queue, const Tensor& weight, const LinearOp& op) {
  if (weight.dtype == DType::f32 || op.input.rows > kMaxRows || weight.cols % 8 != 0 || !rows_aligned(weight) ||
      !rows_aligned(op.input) || (op.norm && !can_fuse(*op.norm))) {
    return false;
  }
  const Arguments arguments{weight,   op.input,     op.norm.value_or(Norm{}), op.bias, op.output, op.activation,
                            op.gated, op.accumulate};
  with_narrow_type(weight.dtype, [&]<typename T>(T) {
    launch(queue, op.norm ? kernel_for<bf16, true>(op.input.rows) : kernel_for<T, false>(op.input.rows),
           ceil_div(weight.rows, kColumns), kWarps * kWarp, 0, arguments);
  });
  return true;
}

}  // namespace partita::cuda
