#include "kernels/cpu/product.h"

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

// Up to here a product is bound by reading the weight, and packing it for oneDNN would read it twice.
constexpr int64_t kFewRows = 16;

void add(const float* source, float* target, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) target[i] += source[i];
}

// Finishes the part of the product that starts at `row` and `col`.
void store(const Tensor& sums, const LinearOp& op, const float* bias, int64_t row, int64_t col) {
  const Tensor output = op.output.slice_rows(row, sums.rows).slice_cols(col, sums.cols);
  for (int64_t i = 0; i < sums.rows; ++i) {
    if (bias != nullptr) add(bias + col, sums.row<float>(i), sums.cols);
    if (op.accumulate) add(sums.row<float>(i), output.row<float>(i), sums.cols);
  }
  if (!op.accumulate) Scratch::copy(sums, output);
}

void few_rows_product(const Tensor& weight, const LinearOp& op, const float* bias) {
  constexpr int64_t kStrip = 32;
  static thread_local Scratch input_scratch;
  const Tensor input = input_scratch.widened(op.input);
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
void widened_product(const Tensor& weight, const LinearOp& op, const float* bias) {
  constexpr int64_t kTile = 256;
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int64_t col = 0; col < weight.rows; col += kTile) {
    for (int64_t row = 0; row < op.input.rows; row += kTile) {
      static thread_local Scratch inputs, weights, results;
      const int64_t rows = std::min(kTile, op.input.rows - row);
      const int64_t cols = std::min(kTile, weight.rows - col);
      const Tensor sums = results.matrix(rows, cols);
      multiply(inputs.widened(op.input.slice_rows(row, rows)), weights.widened(weight.slice_rows(col, cols)),
               /*transpose_right=*/true, 1, sums, /*accumulate=*/false);
      store(sums, op, bias, row, col);
    }
  }
}

void fp32_product(const Tensor& weight, const LinearOp& op, const float* bias) {
  multiply(op.input, weight, /*transpose_right=*/true, 1, op.output, op.accumulate);
  if (bias == nullptr) return;
#pragma omp parallel for
  for (int64_t row = 0; row < op.output.rows; ++row) add(bias, op.output.row<float>(row), op.output.cols);
}

bool has_bf16_instructions() {
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

}  // namespace

class Product::NativeBf16 {
 public:
  // oneDNN caches primitives by shape, so describing the product again is cheap.
  void run(const Tensor& weight, const LinearOp& op, float* bias) {
    using Memory = dnnl::memory;
    const Tensor& input = op.input;
    const Tensor& output = op.output;
    const auto output_type = output.dtype == DType::f32 ? Memory::data_type::f32 : Memory::data_type::bf16;
    const Memory::desc left({input.rows, input.cols}, Memory::data_type::bf16, Memory::dims{input.stride, 1});
    const Memory::desc right({weight.cols, weight.rows}, Memory::data_type::bf16, Memory::dims{1, weight.stride});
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
    std::unordered_map<int, Memory> arguments{{DNNL_ARG_SRC, Memory(left, engine_, input.data)},
                                              {DNNL_ARG_WEIGHTS, Memory(right, engine_, weight.data)},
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
  if (op.input.rows <= kFewRows) {
    few_rows_product(weight, op, bias);
  } else if (weight.dtype == DType::f32) {
    fp32_product(weight, op, bias);
  } else if (weight.dtype == DType::bf16 && native_bf16_) {
    native_bf16_->run(weight, op, bias);
  } else {
    widened_product(weight, op, bias);
  }
}

void multiply(const Tensor& left, const Tensor& right, bool transpose_right, float scale, const Tensor& output,
              bool accumulate) {
  dnnl::error::wrap_c_api(dnnl_sgemm('N', transpose_right ? 'T' : 'N', output.rows, output.cols, left.cols, scale,
                                     left.row<float>(), left.stride, right.row<float>(), right.stride,
                                     accumulate ? 1.0F : 0.0F, output.row<float>(), output.stride),
                          "oneDNN could not multiply two matrices");
}

}  // namespace partita::cpu
