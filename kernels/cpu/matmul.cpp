#include "kernels/cpu/matmul.h"

#include <omp.h>

#include <algorithm>
#include <csignal>
#include <oneapi/dnnl/dnnl.hpp>
#include <utility>

#include "kernels/cpu/bf16_products.h"
#include "kernels/cpu/row_products.h"
#include "kernels/cpu/rows.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

constexpr int64_t kFewRows = 8;
// Rows of the weight that a thread takes at a time.
constexpr int64_t kStrip = 48;

// oneDNN's fp32 kernels, at least up to 3.11, point the stack at a buffer on the heap (its issue 4845), so a signal's
// handler would write over whatever lies below that. OpenMP's workers stay blocked, since they need no signals.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t signals;
    sigfillset(&signals);
    for (const int crash : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, crash);
    pthread_sigmask(SIG_BLOCK, &signals, &before_);
    if (omp_in_parallel() != 0) return;  // the product then stays on this thread
#pragma omp parallel
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  }
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;

 private:
  sigset_t before_{};
};

// All in fp32. Inside a parallel region it uses one thread.
void multiply(const MatmulOp& op) {
  const auto& [left, transposes_left, right, output, accumulate, scale, transposes_right, activation, squares] = op;
  const BlockedSignals blocked;
  dnnl::error::wrap_c_api(
      dnnl_sgemm(transposes_left ? 'T' : 'N', transposes_right ? 'T' : 'N', output.rows, output.cols,
                 transposes_right ? right.cols : right.rows, scale, left.row<float>(), left.stride, right.row<float>(),
                 right.stride, accumulate ? 1.0F : 0.0F, output.row<float>(), output.stride),
      "oneDNN could not multiply two matrices");
}

// Finishes the part of the product that starts at `row` and `col`.
void store(const Tensor& sums, const MatmulOp& op, const float* bias, int64_t row, int64_t col) {
  const Tensor output = op.output.slice_rows(row, sums.rows).slice_cols(col, sums.cols);
  for (int64_t i = 0; i < sums.rows; ++i) {
    if (bias != nullptr) add(bias + col, sums.row<float>(i), sums.cols);
    store_row(sums.slice_rows(i, 1), output, i, op.accumulate);
  }
}

// Bound by reading the weight.
void few_rows_product(const MatmulOp& op, const float* bias) {
  const Tensor& weight = op.right;
  static thread_local Scratch input_scratch;
  const Tensor input = input_scratch.widened(op.left);
#pragma omp parallel for schedule(guided)
  for (int64_t first = 0; first < weight.rows; first += kStrip) {
    const int64_t count = std::min(kStrip, weight.rows - first);
    static thread_local Scratch sum_scratch;
    const Tensor sums = sum_scratch.matrix(input.rows, count);
    dot_rows(input, weight.slice_rows(first, count), sums);
    store(sums, op, bias, 0, first);
  }
}

// Computes the transposed product, weight * input^T, so that only the input is copied, and the weight arrives from
// memory while the arithmetic goes on.
void many_rows_product(const MatmulOp& op, const float* bias) {
  constexpr int64_t kPanelRows = 64;  // of the input
  const Tensor& weight = op.right;
  const int64_t panels = ceil_div(op.left.rows, kPanelRows);
  const int64_t lanes = vector_lanes();
  static thread_local Scratch panel_scratch;
  const Tensor room = panel_scratch.matrix(panels, kPanelRows * weight.cols);
  const auto rows_of = [&](int64_t panel) { return std::min(kPanelRows, op.left.rows - panel * kPanelRows); };
  // [depth, rows], padded to whole vectors with values whose results nothing reads.
  const auto transposed = [&](int64_t panel) {
    return room.slice_rows(panel, 1).reshaped(weight.cols, round_up(rows_of(panel), lanes));
  };
#pragma omp parallel
  {
    static thread_local Scratch wide_scratch, sum_scratch, result_scratch;
    constexpr int64_t kColumns = 64;
#pragma omp for collapse(2) schedule(static)
    for (int64_t panel = 0; panel < panels; ++panel) {
      for (int64_t first = 0; first < weight.cols; first += kColumns) {
        const int64_t count = std::min(kColumns, weight.cols - first);
        const Tensor part = op.left.slice_rows(panel * kPanelRows, rows_of(panel)).slice_cols(first, count);
        transpose(wide_scratch.widened(part), transposed(panel).slice_rows(first, count));
      }
    }
    Tensor strip;
    int64_t strip_start = -1;
#pragma omp for collapse(2) schedule(guided) nowait
    for (int64_t first = 0; first < weight.rows; first += kStrip) {
      for (int64_t panel = 0; panel < panels; ++panel) {
        const int64_t count = std::min(kStrip, weight.rows - first);
        if (std::exchange(strip_start, first) != first) strip = wide_scratch.widened(weight.slice_rows(first, count));
        const Tensor inputs = transposed(panel);
        const Tensor sums = sum_scratch.matrix(count, inputs.cols);
        for (int64_t k = 0; k < weight.cols; k += kRunTerms) {
          const int64_t depth = std::min(kRunTerms, weight.cols - k);
          combine_rows(strip.slice_cols(k, depth), inputs.slice_rows(k, depth), sums, /*accumulate=*/k > 0);
        }
        const Tensor result = result_scratch.matrix(rows_of(panel), count);
        transpose(sums.slice_cols(0, result.rows), result);
        store(result, op, bias, panel * kPanelRows, first);
      }
    }
  }
}

// Some rows of a bf16 weight as a whole strip. If they are not one, it is a copy with zeros around them.
Tensor whole_bf16_strip(const Tensor& rows, Scratch& scratch) {
  const int64_t terms = round_up(rows.cols, kBf16TermMultiple);
  if (rows.rows == kBf16StripRows && rows.cols == terms) return rows;
  const Tensor strip =
      Tensor::dense(scratch.matrix(kBf16StripRows, terms / 2).data, DType::bf16, kBf16StripRows, terms);
  std::fill_n(strip.data, strip.bytes(), std::byte());
  for (int64_t row = 0; row < rows.rows; ++row)
    std::copy_n(rows.row<uint16_t>(row), rows.cols, strip.row<uint16_t>(row));
  return strip;
}

// As many_rows_product, with the CPU's bf16 instructions. They round in their own way, so this serves one row too.
void native_bf16_product(const MatmulOp& op, const float* bias) {
  constexpr int64_t kRows = 2 * kBf16PanelRows;  // of the input, at a time
  const Tensor& weight = op.right;
  static thread_local Scratch panel_scratch;
  const Tensor panels = panel_scratch.matrix(ceil_div(op.left.rows, kBf16PanelRows),
                                             round_up(weight.cols, kBf16TermMultiple) / 2 * kBf16PanelRows);
  const auto pack = [&](int64_t panel) {
    const int64_t row = panel * kBf16PanelRows;
    pack_bf16_panel(op.left.slice_rows(row, std::min(kBf16PanelRows, op.left.rows - row)), panels.slice_rows(panel, 1));
  };
#pragma omp parallel for if (panels.rows > 1)
  for (int64_t panel = 0; panel < panels.rows; ++panel) pack(panel);
#pragma omp parallel
  {
    static thread_local Scratch strip_scratch, sum_scratch, result_scratch;
    Tensor strip;
    int64_t strip_start = -1;
#pragma omp for collapse(2) schedule(guided) nowait
    for (int64_t first = 0; first < weight.rows; first += kBf16StripRows) {
      for (int64_t row = 0; row < op.left.rows; row += kRows) {
        const int64_t count = std::min(kBf16StripRows, weight.rows - first);
        const bool is_new = std::exchange(strip_start, first) != first;
        if (is_new) strip = whole_bf16_strip(weight.slice_rows(first, count), strip_scratch);
        const Tensor result = result_scratch.matrix(std::min(kRows, op.left.rows - row), count);
        const Tensor sums = sum_scratch.matrix(kBf16StripRows, kRows);
        multiply_bf16_panels(strip, panels.slice_rows(row / kBf16PanelRows, ceil_div(result.rows, kBf16PanelRows)),
                             sums, is_new);
        transpose(sums.slice_rows(0, count).slice_cols(0, result.rows), result);
        store(result, op, bias, row, first);
      }
    }
  }
}

// 16-bit storage with fp32 arithmetic, in tiles, so that no whole matrix is ever widened.
void widened_product(const MatmulOp& op) {
  constexpr int64_t kTile = 256;
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int64_t col = 0; col < op.output.cols; col += kTile) {
    for (int64_t row = 0; row < op.output.rows; row += kTile) {
      static thread_local Scratch lefts, rights, results;
      const int64_t rows = std::min(kTile, op.output.rows - row);
      const int64_t cols = std::min(kTile, op.output.cols - col);
      const Tensor sums = results.matrix(rows, cols);
      const Tensor left = op.transposes_left ? op.left.slice_cols(row, rows) : op.left.slice_rows(row, rows);
      const Tensor right = op.transposes_right ? op.right.slice_rows(col, cols) : op.right.slice_cols(col, cols);
      multiply({lefts.widened(left), op.transposes_left, rights.widened(right), sums,
                /*accumulate=*/false, op.scale, op.transposes_right});
      store(sums, op, /*bias=*/nullptr, row, col);
    }
  }
}

dnnl::memory::desc describe_factor(const Tensor& factor, bool transposed) {
  using Dims = dnnl::memory::dims;
  constexpr auto kType = dnnl::memory::data_type::bf16;
  if (transposed) return {Dims{factor.cols, factor.rows}, kType, Dims{1, factor.stride}};
  return {Dims{factor.rows, factor.cols}, kType, Dims{factor.stride, 1}};
}

}  // namespace

class Matmul::NativeBf16 {
 public:
  // oneDNN caches primitives by shape, so describing the product again is cheap.
  void run(const MatmulOp& op) {
    using Memory = dnnl::memory;
    const Tensor& output = op.output;
    const auto output_type = output.dtype == DType::f32 ? Memory::data_type::f32 : Memory::data_type::bf16;
    const Memory::desc left = describe_factor(op.left, op.transposes_left);
    const Memory::desc right = describe_factor(op.right, op.transposes_right);
    const Memory::desc result({output.rows, output.cols}, output_type, Memory::dims{output.stride, 1});
    dnnl::primitive_attr attributes;
    if (op.accumulate) {
      dnnl::post_ops add_to_output;
      add_to_output.append_sum();
      attributes.set_post_ops(add_to_output);
    }
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc description(engine_, left, right, result, attributes);
#else
    const dnnl::matmul::primitive_desc description(dnnl::matmul::desc(left, right, result), attributes, engine_);
#endif
    const std::unordered_map<int, Memory> arguments{{DNNL_ARG_SRC, Memory(left, engine_, op.left.data)},
                                                    {DNNL_ARG_WEIGHTS, Memory(right, engine_, op.right.data)},
                                                    {DNNL_ARG_DST, Memory(result, engine_, output.data)}};
    dnnl::matmul(description).execute(stream_, arguments);
    stream_.wait();
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

Matmul::Matmul()
    : native_bf16_(bf16_instructions() != Bf16Instructions::none ? std::make_unique<NativeBf16>() : nullptr) {}

Matmul::~Matmul() = default;

void linear(const Tensor& weight, const LinearOp& op) {
  static thread_local Scratch bias_scratch;
  const float* bias = op.bias.empty() ? nullptr : bias_scratch.widened(op.bias).row<float>();
  const MatmulOp product{.left = op.input, .right = weight, .output = op.output, .accumulate = op.accumulate};
  const bool is_native = weight.dtype == DType::bf16 && bf16_instructions() != Bf16Instructions::none;
  if (!is_native && op.input.rows <= kFewRows) return few_rows_product(product, bias);
  // These bound the input's copy. A native product reads that so often that it must fit the second-level cache.
  const int64_t most_rows = is_native ? std::clamp<int64_t>((1 << 19) / weight.cols / 32 * 32, 64, 512) : 512;
  for (int64_t first = 0; first < op.input.rows; first += most_rows) {
    const int64_t count = std::min(most_rows, op.input.rows - first);
    (is_native ? native_bf16_product : many_rows_product)(
        {op.input.slice_rows(first, count), false, weight, op.output.slice_rows(first, count), op.accumulate}, bias);
  }
}

void Matmul::run(const MatmulOp& op) {
  if (op.right.dtype == DType::f32) {
    multiply(op);
  } else if (op.right.dtype == DType::bf16 && native_bf16_ && op.scale == 1) {
    native_bf16_->run(op);
  } else {
    widened_product(op);
  }
}

}  // namespace partita::cpu
