#include "kernels/cpu/row_products.h"

#include <algorithm>
#include <cmath>

// Narrower x86 targets only lengthen the build: such CPUs take the portable loops.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/row_products.cpp"
#include <hwy/foreach_target.h>  // must precede highway.h

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace partita::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;

constexpr int kLanes = hn::MaxLanes(Floats());
// Tiles fill the registers: AVX-512 has 32, and AVX2 16.
constexpr int kDotInputs = kLanes >= 16 ? 8 : 4;
constexpr int kDotWeights = 3;
constexpr int64_t kLongestRun = 1024;  // columns that a dot product sums at a time
constexpr int64_t kBandRows = int64_t{4} * kDotWeights;
constexpr int kCombinedRows = 6;  // rows that lie 4 KiB apart share a cache set of 8 lines
constexpr int kCombinedVectors = kLanes >= 16 ? 4 : 2;
// What must be on its way from memory to cover the latency.
constexpr int64_t kBytesAhead = 4096;

template <class Tag>
HWY_INLINE auto load(Tag tag, const float* source) {
  return hn::LoadU(tag, source);
}

template <class Tag>
HWY_INLINE auto load(Tag tag, const uint16_t* source) {
  const auto bits = hn::PromoteTo(hn::Rebind<uint32_t, Tag>(), hn::LoadU(hn::Rebind<uint16_t, Tag>(), source));
  return hn::BitCast(tag, hn::ShiftLeft<16>(bits));
}

template <class Tag>
HWY_INLINE auto load(Tag tag, const hwy::float16_t* source) {
  return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<hwy::float16_t, Tag>(), source));
}

HWY_INLINE float widen(hwy::float16_t value) { return from_f16(std::bit_cast<uint16_t>(value)); }
HWY_INLINE float widen(float value) { return value; }
HWY_INLINE float widen(uint16_t bits) { return from_bf16(bits); }

// The address may lie past the matrix, so it is no pointer until the hint.
HWY_INLINE void prefetch(const void* place, int64_t bytes_further) {
  __builtin_prefetch(std::bit_cast<const void*>(std::bit_cast<intptr_t>(place) + bytes_further), 0, 2);
}

// The distance to the row that a loop should ask for, if it reads `row_bytes` of each and `at_once` rows together.
HWY_INLINE int64_t bytes_to_row_ahead(const Tensor& matrix, int64_t row_bytes, int64_t at_once) {
  return std::max(at_once, kBytesAhead / std::max<int64_t>(row_bytes, 64)) * matrix.stride * size_of(matrix.dtype);
}

// What a tile asks for while it works. All are in bytes.
struct Lookahead {
  const std::byte* base;
  int64_t start = 0;
  int64_t between_rows = 0;
  int64_t between_vectors = 0;
};

// kInputs by kWeights dot products at once, so that each load feeds several sums. It covers columns `first` to `end`,
// and adds to the output unless `first` is 0.
template <int kInputs, int kWeights, typename T>
HWY_INLINE void dot_tile(const Tensor& input, const Tensor& weight, const Tensor& output, int64_t col, int64_t first,
                         int64_t end, Lookahead ahead) {
  const Floats tag;
  const float* x = input.row<float>();
  const T* w = weight.row<T>(col);
  hn::Vec<Floats> sums[kInputs][kWeights];
#pragma GCC unroll 32
  for (int i = 0; i < kInputs * kWeights; ++i) sums[i / kWeights][i % kWeights] = hn::Zero(tag);
  int64_t k = first;
  for (; k + kLanes <= end; k += kLanes, ahead.start += ahead.between_vectors) {
    hn::Vec<Floats> weights[kWeights];
#pragma GCC unroll 8
    for (int j = 0; j < kWeights; ++j) {
      weights[j] = load(tag, w + j * weight.stride + k);
      prefetch(ahead.base, ahead.start + j * ahead.between_rows);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kInputs; ++i) {
      const auto inputs = load(tag, x + i * input.stride + k);
#pragma GCC unroll 8
      for (int j = 0; j < kWeights; ++j) sums[i][j] = hn::MulAdd(inputs, weights[j], sums[i][j]);
    }
  }
  float* const corner = output.row<float>() + col;
  const int64_t stride = output.stride;
#pragma GCC unroll 32
  for (int i = 0; i < kInputs * kWeights; ++i) {
    float& sum = corner[i / kWeights * stride + i % kWeights];
    sum = (first == 0 ? 0 : sum) + hn::GetLane(hn::SumOfLanes(tag, sums[i / kWeights][i % kWeights]));
  }
  for (; k < end; ++k) {
    for (int i = 0; i < kInputs * kWeights; ++i) {
      float& sum = corner[i / kWeights * stride + i % kWeights];
      sum = std::fma(x[i / kWeights * input.stride + k], widen(w[i % kWeights * weight.stride + k]), sum);
    }
  }
}

// For at most kInputs rows. A run of their columns stays in the first-level cache while it meets a band of weight rows.
template <int kInputs, typename T>
void dot_pass(const Tensor& input, const Tensor& weight, const Tensor& output) {
  if constexpr (kInputs > 1) {
    if (input.rows < kInputs) return dot_pass<kInputs - 1, T>(input, weight, output);
  }
  constexpr int64_t kValueBytes = sizeof(T);
  const int64_t depth = weight.cols;
  const int64_t run = round_up(ceil_div(depth, ceil_div(depth, kLongestRun)), kLanes);
  const int64_t band = kInputs > 2 && depth > run ? kBandRows : kDotWeights;
  const int64_t distance = bytes_to_row_ahead(weight, depth * kValueBytes, band);
  const int64_t row_bytes = weight.stride * kValueBytes;
  const int64_t tiled_rows = weight.rows / kDotWeights * kDotWeights;
  for (int64_t top = 0; top < tiled_rows; top += band) {
    // Memory is fastest when it is asked for in order, so dense rows are, whatever the order of their use.
    int64_t in_order = top * row_bytes + distance;
    for (int64_t first = 0; first < depth; first += run) {
      const int64_t end = std::min(depth, first + run);
      for (int64_t col = top; col < std::min(tiled_rows, top + band); col += kDotWeights) {
        constexpr int64_t kVectorBytes = kLanes * kValueBytes;
        const Lookahead ahead =
            weight.stride == depth
                ? Lookahead{weight.data, in_order, kVectorBytes, kDotWeights * kVectorBytes}
                : Lookahead{weight.data, col * row_bytes + first * kValueBytes + distance, row_bytes, kVectorBytes};
        dot_tile<kInputs, kDotWeights, T>(input, weight, output, col, first, end, ahead);
        in_order += kDotWeights * (end - first) * kValueBytes;
      }
    }
  }
  for (int64_t col = tiled_rows; col < weight.rows; ++col) {
    for (int64_t first = 0; first < depth; first += run) {
      dot_tile<kInputs, 1, T>(input, weight, output, col, first, std::min(depth, first + run), {weight.data});
    }
  }
}

void DotRows(const Tensor& input, const Tensor& weight, const Tensor& output) {
  const auto pass = weight.dtype == DType::f32    ? dot_pass<kDotInputs, float>
                    : weight.dtype == DType::bf16 ? dot_pass<kDotInputs, uint16_t>
                                                  : dot_pass<kDotInputs, hwy::float16_t>;
  for (int64_t row = 0; row < input.rows; row += kDotInputs) {
    const int64_t count = std::min<int64_t>(kDotInputs, input.rows - row);
    pass(input.slice_rows(row, count), weight, output.slice_rows(row, count));
  }
}

struct Combination {
  Tensor factors;
  Tensor matrix;
  Tensor output;
  bool accumulate;
};

// kRows rows of the output from `row`, and kVectors vectors of each from `col`. Of the two factors, the one with more
// rows is taken to come from memory.
template <int kRows, int kVectors, typename T, class Tag>
HWY_NOINLINE void combine_tile(Tag tag, const Combination& op, int64_t row, int64_t col) {
  constexpr int64_t kWidth = hn::MaxLanes(Tag());
  constexpr int64_t kLine = 16;  // fp32 values in a cache line
  const float* factors = op.factors.row<float>(row);
  const T* values = op.matrix.row<T>() + col;
  const int64_t factor_stride = op.factors.stride;
  const int64_t value_stride = op.matrix.stride;
  const int64_t depth = op.factors.cols;
  const bool is_only_tile = op.factors.rows <= kCombinedRows && op.matrix.stride > kVectors * kWidth;
  const int64_t values_ahead = bytes_to_row_ahead(op.matrix, kVectors * kWidth * size_of(op.matrix.dtype), 1);

  hn::Vec<Tag> sums[kRows][kVectors];
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(tag);
  for (int64_t first = 0; first < depth; first += kLine) {
    const int64_t end = std::min(depth, first + kLine);
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) prefetch(factors + first, (kRows + i) * factor_stride * size_of(DType::f32));
    for (int64_t k = first; is_only_tile && k < end; ++k) {
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) prefetch(values + k * value_stride + j * kWidth, values_ahead);
    }
    for (int64_t k = first; k < end; ++k) {
      hn::Vec<Tag> vectors[kVectors];
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) vectors[j] = load(tag, values + k * value_stride + j * kWidth);
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        const auto factor = hn::Set(tag, factors[i * factor_stride + k]);
#pragma GCC unroll 8
        for (int j = 0; j < kVectors; ++j) sums[i][j] = hn::MulAdd(factor, vectors[j], sums[i][j]);
      }
    }
  }
  float* const corner = op.output.row<float>(row) + col;
  const int64_t stride = op.output.stride;
  const bool accumulate = op.accumulate;
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kVectors; ++i) {
    float* const place = corner + i / kVectors * stride + i % kVectors * kWidth;
    const auto sum = sums[i / kVectors][i % kVectors];
    hn::StoreU(accumulate ? hn::Add(sum, load(tag, place)) : sum, tag, place);
  }
}

template <int kRows, int kVectors, typename T>
HWY_INLINE void combine_from(const Combination& op, int64_t row, int64_t col) {
  for (; col + int64_t{kVectors} * kLanes <= op.output.cols; col += int64_t{kVectors} * kLanes) {
    combine_tile<kRows, kVectors, T>(Floats(), op, row, col);
  }
  if constexpr (kVectors > 1) {
    combine_from<kRows, kVectors - 1, T>(op, row, col);
  } else {
    for (; col < op.output.cols; ++col) combine_tile<kRows, 1, T>(hn::CappedTag<float, 1>(), op, row, col);
  }
}

template <typename T>
void combine_as(const Combination& op) {
  int64_t row = 0;
  for (; row + kCombinedRows <= op.output.rows; row += kCombinedRows) {
    combine_from<kCombinedRows, kCombinedVectors, T>(op, row, 0);
  }
  for (; row + 4 <= op.output.rows; row += 4) combine_from<4, kCombinedVectors, T>(op, row, 0);
  for (; row < op.output.rows; ++row) combine_from<1, kCombinedVectors, T>(op, row, 0);
}

void CombineRows(const Tensor& factors, const Tensor& matrix, const Tensor& output, bool accumulate) {
  const Combination op{factors, matrix, output, accumulate};
  if (op.matrix.dtype == DType::f16) return combine_as<hwy::float16_t>(op);
  op.matrix.dtype == DType::f32 ? combine_as<float>(op) : combine_as<uint16_t>(op);
}

// Where the rows of a list start, and the row that a loop should ask for while it reads another.
template <typename T>
struct ListReader {
  explicit ListReader(const ListedRows& list)
      : first(list.matrix.row<T>()), stride(list.matrix.stride), rows(list.rows.data()), count(std::ssize(list.rows)) {}

  const T* row(int64_t index) const { return first + rows[index] * stride; }
  const T* row_ahead(int64_t index) const { return row(std::min(index + kRowsAhead, count - 1)); }

  static constexpr int64_t kRowsAhead = 16;
  const T* first;
  int64_t stride;
  const int32_t* rows;
  int64_t count;
};

template <typename T>
void dot_listed(const float* input, const ListedRows& weight, float* output) {
  const Floats tag;
  const ListReader<T> list(weight);
  const int64_t depth = weight.matrix.cols;
  for (int64_t i = 0; i < list.count; ++i) {
    const T* row = list.row(i);
    const T* ahead = list.row_ahead(i);
    auto sums = hn::Zero(tag);
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
      prefetch(ahead + k, 0);
      sums = hn::MulAdd(load(tag, input + k), load(tag, row + k), sums);
    }
    float sum = hn::GetLane(hn::SumOfLanes(tag, sums));
    for (; k < depth; ++k) sum = std::fma(input[k], widen(row[k]), sum);
    output[i] = sum;
  }
}

void DotListedRows(const float* input, const ListedRows& weight, float* output) {
  if (weight.matrix.dtype == DType::f16) return dot_listed<hwy::float16_t>(input, weight, output);
  (weight.matrix.dtype == DType::f32 ? dot_listed<float> : dot_listed<uint16_t>)(input, weight, output);
}

// The columns from `col` that fill vectors of `tag`, kVectors at a time and then fewer. Returns the first one left.
template <int kVectors, typename T, class Tag>
int64_t combine_listed_from(Tag tag, const float* factors, const ListedRows& values, float* output, int64_t col) {
  constexpr int64_t kWidth = hn::MaxLanes(Tag());
  const ListReader<T> list(values);
  for (; col + kVectors * kWidth <= values.matrix.cols; col += kVectors * kWidth) {
    hn::Vec<Tag> sums[kVectors];
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j) sums[j] = hn::Zero(tag);
    for (int64_t i = 0; i < list.count; ++i) {
      const T* row = list.row(i) + col;
      const T* ahead = list.row_ahead(i) + col;
      const auto factor = hn::Set(tag, factors[i]);
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) {
        if constexpr (kWidth > 1) prefetch(ahead + j * kWidth, 0);
        sums[j] = hn::MulAdd(factor, load(tag, row + j * kWidth), sums[j]);
      }
    }
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j) {
      float* const place = output + col + j * kWidth;
      hn::StoreU(hn::Add(sums[j], load(tag, place)), tag, place);
    }
  }
  if constexpr (kVectors > 1) col = combine_listed_from<kVectors / 2, T>(tag, factors, values, output, col);
  return col;
}

template <typename T>
void combine_listed(const float* factors, const ListedRows& values, float* output) {
  constexpr int kVectors = 8;  // sums enough to hide the latency of each
  const int64_t col = combine_listed_from<kVectors, T>(Floats(), factors, values, output, 0);
  combine_listed_from<kVectors, T>(hn::CappedTag<float, 1>(), factors, values, output, col);
}

void CombineListedRows(const float* factors, const ListedRows& values, float* output) {
  if (values.matrix.dtype == DType::f16) return combine_listed<hwy::float16_t>(factors, values, output);
  (values.matrix.dtype == DType::f32 ? combine_listed<float> : combine_listed<uint16_t>)(factors, values, output);
}

int64_t VectorLanes() { return kLanes; }

void Transpose(const Tensor& source, const Tensor& target) {
  const float* from = source.row<float>();
  auto* to = target.row<float>();
  const int64_t from_stride = source.stride;
  const int64_t to_stride = target.stride;
  int64_t row = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::Full128<float> tag;
  for (; row + 4 <= source.rows; row += 4) {
    int64_t col = 0;
    for (; col + 4 <= source.cols; col += 4) {
      const float* in = from + row * from_stride + col;
      float* out = to + col * to_stride + row;
      const auto first = load(tag, in);
      const auto second = load(tag, in + from_stride);
      const auto third = load(tag, in + 2 * from_stride);
      const auto fourth = load(tag, in + 3 * from_stride);
      const auto even_low = hn::InterleaveLower(tag, first, third);
      const auto odd_low = hn::InterleaveLower(tag, second, fourth);
      const auto even_high = hn::InterleaveUpper(tag, first, third);
      const auto odd_high = hn::InterleaveUpper(tag, second, fourth);
      hn::StoreU(hn::InterleaveLower(tag, even_low, odd_low), tag, out);
      hn::StoreU(hn::InterleaveUpper(tag, even_low, odd_low), tag, out + to_stride);
      hn::StoreU(hn::InterleaveLower(tag, even_high, odd_high), tag, out + 2 * to_stride);
      hn::StoreU(hn::InterleaveUpper(tag, even_high, odd_high), tag, out + 3 * to_stride);
    }
    for (; col < source.cols; ++col) {
      for (int64_t i = row; i < row + 4; ++i) to[col * to_stride + i] = from[i * from_stride + col];
    }
  }
#endif
  for (; row < source.rows; ++row) {
    for (int64_t col = 0; col < source.cols; ++col) to[col * to_stride + row] = from[row * from_stride + col];
  }
}

}  // namespace partita::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace partita::cpu {

HWY_EXPORT(VectorLanes);
HWY_EXPORT(DotRows);
HWY_EXPORT(CombineRows);
HWY_EXPORT(DotListedRows);
HWY_EXPORT(CombineListedRows);
HWY_EXPORT(Transpose);

int64_t vector_lanes() { return HWY_DYNAMIC_DISPATCH(VectorLanes)(); }

void dot_rows(const Tensor& input, const Tensor& weight, const Tensor& output) {
  HWY_DYNAMIC_DISPATCH(DotRows)(input, weight, output);
}

void combine_rows(const Tensor& factors, const Tensor& matrix, const Tensor& output, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(CombineRows)(factors, matrix, output, accumulate);
}

void dot_listed_rows(const float* input, const ListedRows& weight, float* output) {
  HWY_DYNAMIC_DISPATCH(DotListedRows)(input, weight, output);
}

void combine_listed_rows(const float* factors, const ListedRows& values, float* output) {
  HWY_DYNAMIC_DISPATCH(CombineListedRows)(factors, values, output);
}

void transpose(const Tensor& source, const Tensor& target) { HWY_DYNAMIC_DISPATCH(Transpose)(source, target); }

}  // namespace partita::cpu
#endif
