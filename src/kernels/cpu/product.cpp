#include "kernels/cpu/product.h"

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>

#include "kernels/cpu/scratch.h"
#include "kernels/cpu/vector_math.h"

namespace partita::cpu {
namespace {

// Up to here a product is bound by reading the weight, and packing it for oneDNN would read it twice.
constexpr int64_t kFewRows = 16;

void store(const Tensor& sums, const Tensor& output, bool accumulate) {
  if (!accumulate) {
    Scratch::copy(sums, output);
    return;
  }
  for (int64_t i = 0; i < sums.rows; ++i) {
    const float* source = sums.row<float>(i);
    auto* target = output.row<float>(i);
#pragma omp simd
    for (int64_t j = 0; j < sums.cols; ++j) target[j] += source[j];
  }
}

void few_rows_product(const Tensor& input, const Tensor& weight, const Tensor& output, bool accumulate) {
  constexpr int64_t kStrip = 32;
  static thread_local Scratch input_scratch;
  const Tensor wide_input = input_scratch.widened(input);
#pragma omp parallel for schedule(static)
  for (int64_t first = 0; first < weight.rows; first += kStrip) {
    const int64_t count = std::min(kStrip, weight.rows - first);
    float values[kFewRows * kStrip];
    const Tensor sums = Tensor::dense(values, DType::f32, input.rows, count);
    dot_rows(wide_input, weight.slice_rows(first, count), sums);
    store(sums, output.slice_cols(first, count), accumulate);
  }
}

// bf16 storage with fp32 arithmetic, in tiles, so that no whole matrix is ever widened.
void widened_product(const Tensor& input, const Tensor& weight, const Tensor& output, bool accumulate) {
  constexpr int64_t kTile = 256;
#pragma omp parallel for collapse(2) schedule(dynamic)
  for (int64_t col = 0; col < weight.rows; col += kTile) {
    for (int64_t row = 0; row < input.rows; row += kTile) {
      static thread_local Scratch inputs, weights, results;
      const int64_t rows = std::min(kTile, input.rows - row);
      const int64_t cols = std::min(kTile, weight.rows - col);
      const Tensor sums = results.matrix(rows, cols);
      multiply(inputs.widened(input.slice_rows(row, rows)), weights.widened(weight.slice_rows(col, cols)),
               /*transpose_right=*/true, 1, sums, /*accumulate=*/false);
      store(sums, output.slice_rows(row, rows).slice_cols(col, cols), accumulate);
    }
  }
}

bool has_bf16_instructions() {
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

}  // namespace

class Product::NativeBf16 {
 public:
  // oneDNN caches primitives by shape, so describing the product again is cheap.
  void run(const Tensor& input, const Tensor& weight, const Tensor& output, bool accumulate) {
    using Memory = dnnl::memory;
    const auto output_type = output.dtype == DType::f32 ? Memory::data_type::f32 : Memory::data_type::bf16;
    const Memory::desc left({input.rows, input.cols}, Memory::data_type::bf16, Memory::dims{input.stride, 1});
    const Memory::desc right({weight.cols, weight.rows}, Memory::data_type::bf16, Memory::dims{1, weight.stride});
    const Memory::desc result({output.rows, output.cols}, output_type, Memory::dims{output.stride, 1});
    dnnl::primitive_attr attributes;
    if (accumulate) {
      dnnl::post_ops add_to_output;
      add_to_output.append_sum();
      attributes.set_post_ops(add_to_output);
    }
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc description(engine_, left, right, result, attributes);
#else
    const dnnl::matmul::primitive_desc description(dnnl::matmul::desc(left, right, result), attributes, engine_);
#endif
    dnnl::matmul(description)
        .execute(stream_, {{DNNL_ARG_SRC, Memory(left, engine_, input.data)},
                           {DNNL_ARG_WEIGHTS, Memory(right, engine_, weight.data)},
                           {DNNL_ARG_DST, Memory(result, engine_, output.data)}});
    stream_.wait();
  }

 private:
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

Product::Product() : native_bf16_(has_bf16_instructions() ? std::make_unique<NativeBf16>() : nullptr) {}

Product::~Product() = default;

void Product::run(const Tensor& input, const Tensor& weight, const Tensor& output, bool accumulate) {
  if (input.rows <= kFewRows) {
    few_rows_product(input, weight, output, accumulate);
  } else if (weight.dtype == DType::f32) {
    multiply(input, weight, /*transpose_right=*/true, 1, output, accumulate);
  } else if (native_bf16_) {
    native_bf16_->run(input, weight, output, accumulate);
  } else {
    widened_product(input, weight, output, accumulate);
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
