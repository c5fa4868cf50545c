#include "kernels/cpu/product.h"

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/cpu/rows.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

// Up to here a product is bound by reading the weight, and packing it for oneDNN would read it twice.
constexpr int64_t kFewRows = 16;

// Finishes the part of the product that starts at `row` and `col`.
void store(const Tensor& sums, const MultiplyOp& op, const float* bias, int64_t row, int64_t col) {
  const Tensor output = op.output.slice_rows(row, sums.rows).slice_cols(col, sums.cols);
  for (int64_t i = 0; i < sums.rows; ++i) {
    if (bias != nullptr) add(bias + col, sums.row<float>(i), sums.cols);
    if (op.accumulate) add(sums.row<float>(i), output.row<float>(i), sums.cols);
  }
  if (!op.accumulate) Scratch::copy(sums, output);
}

void few_rows_product(const MultiplyOp& op, const float* bias) {
  const Tensor& weight = op.right;
  constexpr int64_t kStrip = 32;
  static thread_local Scratch input_scratch;
  const Tensor input = input_scratch.widened(op.left);
#pragma omp parallel for schedule(static)
  for (int64_t first = 0; first < weight.rows; first += kStrip) {
    const int64_t count = std::min(kStrip, weight.rows - first);
    float values[kFewRows * kStrip];
    const Tensor sums = Tensor::dense(values, DType::f32, input.rows, count);
    dot_rows(input, weight.slice_rows(first, count), sums);
    store(sums, op, bias, 0, first);
  }
}

// 16-bit storage with fp32 arithmetic, in tiles, so that no whole matrix is ever widened.
void widened_product(const MultiplyOp& op, bool transposes_right, const float* bias) {
  constexpr int64_t kTile = 256;
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int64_t col = 0; col < op.output.cols; col += kTile) {
    for (int64_t row = 0; row < op.output.rows; row += kTile) {
      static thread_local Scratch lefts, rights, results;
      const int64_t rows = std::min(kTile, op.output.rows - row);
      const int64_t cols = std::min(kTile, op.output.cols - col);
      const Tensor sums = results.matrix(rows, cols);
      const Tensor left = op.transposes_left ? op.left.slice_cols(row, rows) : op.left.slice_rows(row, rows);
      const Tensor right = transposes_right ? op.right.slice_rows(col, cols) : op.right.slice_cols(col, cols);
      multiply(lefts.widened(left), rights.widened(right), transposes_right, 1, sums, /*accumulate=*/false,
               op.transposes_left);
      store(sums, op, bias, row, col);
    }
  }
}

void fp32_product(const MultiplyOp& op, bool transposes_right, const float* bias) {
  multiply(op.left, op.right, transposes_right, 1, op.output, op.accumulate, op.transposes_left);
  if (bias == nullptr) return;
#pragma omp parallel for
  for (int64_t row = 0; row < op.output.rows; ++row) add(bias, op.output.row<float>(row), op.output.cols);
}

dnnl::memory::desc describe_factor(const Tensor& factor, bool transposed) {
  using Dims = dnnl::memory::dims;
  constexpr auto kType = dnnl::memory::data_type::bf16;
  if (transposed) return {Dims{factor.cols, factor.rows}, kType, Dims{1, factor.stride}};
  return {Dims{factor.rows, factor.cols}, kType, Dims{factor.stride, 1}};
}

bool has_bf16_instructions() {
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

}  // namespace

class Product::NativeBf16 {
 public:
  // oneDNN caches primitives by shape, so describing the product again is cheap.
  void run(const MultiplyOp& op, bool transposes_right, float* bias) {
    using Memory = dnnl::memory;
    const Tensor& output = op.output;
    const auto output_type = output.dtype == DType::f32 ? Memory::data_type::f32 : Memory::data_type::bf16;
    const Memory::desc left = describe_factor(op.left, op.transposes_left);
    const Memory::desc right = describe_factor(op.right, transposes_right);
    const Memory::desc result({output.rows, output.cols}, output_type, Memory::dims{output.stride, 1});
    const Memory::desc addend = bias == nullptr
                                    ? Memory::desc()
                                    : Memory::desc({1, output.cols}, Memory::data_type::f32, Memory::format_tag::ab);
    dnnl::primitive_attr attributes;
    if (op.accumulate) {
      dnnl::post_ops add_to_output;
      add_to_output.append_sum();
      attributes.set_post_ops(add_to_output);
    }
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc description(engine_, left, right, addend, result, attributes);
#else
    const dnnl::matmul::primitive_desc description(dnnl::matmul::desc(left, right, addend, result), attributes,
                                                   engine_);
#endif
    std::unordered_map<int, Memory> arguments{{DNNL_ARG_SRC, Memory(left, engine_, op.left.data)},
                                              {DNNL_ARG_WEIGHTS, Memory(right, engine_, op.right.data)},
                                              {DNNL_ARG_DST, Memory(result, engine_, output.data)}};
    if (bias != nullptr) arguments.emplace(DNNL_ARG_BIAS, Memory(addend, engine_, bias));
    dnnl::matmul(description).execute(stream_, arguments);
    stream_.wait();
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

Product::Product() : native_bf16_(has_bf16_instructions() ? std::make_unique<NativeBf16>() : nullptr) {}

Product::~Product() = default;

void Product::run(const Tensor& weight, const LinearOp& op) {
  static thread_local Scratch bias_scratch;
  float* bias = op.bias.empty() ? nullptr : bias_scratch.widened(op.bias).row<float>();
  const MultiplyOp product{.left = op.input, .right = weight, .output = op.output, .accumulate = op.accumulate};
  op.input.rows <= kFewRows ? few_rows_product(product, bias) : run(product, /*transposes_right=*/true, bias);
}

void Product::run(const MultiplyOp& op, bool transposes_right, float* bias) {
  if (op.right.dtype == DType::f32) {
    fp32_product(op, transposes_right, bias);
  } else if (op.right.dtype == DType::bf16 && native_bf16_) {
    native_bf16_->run(op, transposes_right, bias);
  } else {
    widened_product(op, transposes_right, bias);
  }
}

void multiply(const Tensor& left, const Tensor& right, bool transpose_right, float scale, const Tensor& output,
              bool accumulate, bool transpose_left) {
  const int64_t depth = transpose_left ? left.rows : left.cols;
  dnnl::error::wrap_c_api(dnnl_sgemm(transpose_left ? 'T' : 'N', transpose_right ? 'T' : 'N', output.rows, output.cols,
                                     depth, scale, left.row<float>(), left.stride, right.row<float>(), right.stride,
                                     accumulate ? 1.0F : 0.0F, output.row<float>(), output.stride),
                          "oneDNN could not multiply two matrices");
}

}  // namespace partita::cpu
