#include "kernels/cpu/row_products.h"

#include <algorithm>
#include <array>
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
constexpr int kDotInputs = 8;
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

// The address may lie past the matrix, so it is only a hint.
HWY_INLINE const void* further(const void* place, int64_t bytes) {
  return std::bit_cast<const void*>(std::bit_cast<intptr_t>(place) + bytes);
}

HWY_INLINE void prefetch(const void* place, int64_t bytes_further) {
  __builtin_prefetch(further(place, bytes_further), 0, 2);
}

// The distance to the row that a loop should ask for, if it reads `row_bytes` of each.
HWY_INLINE int64_t bytes_to_row_ahead(const Tensor& matrix, int64_t row_bytes) {
  return std::max<int64_t>(1, kBytesAhead / std::max<int64_t>(row_bytes, 64)) * matrix.stride * size_of(matrix.dtype);
}

// A dot product gives each lane a row of the weight, so that a lane adds its terms in order. The weights are therefore
// transposed on their way, sixteen bytes of each row at a time.
using Rows = hn::CappedTag<float, 8>;  // more rows at once would share too few cache sets
constexpr int kDotRows = hn::MaxLanes(Rows());

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128
template <typename T>
constexpr int kDotTerms = 1;

// Calls `add(k, weights)` for the next terms, in order.
template <typename T, typename Add>
HWY_INLINE void for_each_term(const std::array<const T*, kDotRows>& rows, int64_t first, Add add) {
  std::array<float, kDotRows> values;
  for (int lane = 0; lane < kDotRows; ++lane) values[lane] = widen(rows[lane][first]);
  add(first, load(Rows(), values.data()));
}
#else
template <typename T>
constexpr int kDotTerms = 16 / sizeof(T);

template <typename T, typename Add>
HWY_INLINE void for_each_term(const std::array<const T*, kDotRows>& rows, int64_t first, Add add) {
  const Rows tag;
  const hn::RebindToUnsigned<Rows> words;
  const auto load_words = [&](int row) HWY_ATTR {
    const auto part = [&](int from) HWY_ATTR {
      return hn::BitCast(hn::Full128<uint32_t>(),
                         hn::LoadU(hn::Full128<uint8_t>(), reinterpret_cast<const uint8_t*>(rows[from] + first)));
    };
#if HWY_MAX_BYTES > 16
    return hn::Combine(words, part(row + 4), part(row));
#else
    return part(row);
#endif
  };
  const auto add_word = [&](int index, auto bits) HWY_ATTR {
    if constexpr (std::is_same_v<T, float>) {
      add(first + index, hn::BitCast(tag, bits));
    } else if constexpr (std::is_same_v<T, uint16_t>) {
      add(first + 2 * index, hn::BitCast(tag, hn::ShiftLeft<16>(bits)));
      add(first + 2 * index + 1, hn::BitCast(tag, hn::And(bits, hn::Set(words, 0xFFFF0000U))));
    } else {
      const auto widened = [&](auto low) HWY_ATTR {
        return hn::PromoteTo(
            tag, hn::BitCast(hn::Rebind<hwy::float16_t, Rows>(), hn::TruncateTo(hn::Rebind<uint16_t, Rows>(), low)));
      };
      add(first + 2 * index, widened(bits));
      add(first + 2 * index + 1, widened(hn::ShiftRight<16>(bits)));
    }
  };
  const auto zeroth = load_words(0);
  const auto first_row = load_words(1);
  const auto second = load_words(2);
  const auto third = load_words(3);
  const auto even_low = hn::InterleaveLower(words, zeroth, second);
  const auto odd_low = hn::InterleaveLower(words, first_row, third);
  const auto even_high = hn::InterleaveUpper(words, zeroth, second);
  const auto odd_high = hn::InterleaveUpper(words, first_row, third);
  add_word(0, hn::InterleaveLower(words, even_low, odd_low));
  add_word(1, hn::InterleaveUpper(words, even_low, odd_low));
  add_word(2, hn::InterleaveLower(words, even_high, odd_high));
  add_word(3, hn::InterleaveUpper(words, even_high, odd_high));
}
#endif

// Rows of a weight that are multiplied together, and what to ask for meanwhile: a line from each of `ahead` for each
// line of a row that is read, `ahead_step` bytes apart.
template <typename T>
struct Band {
  std::array<const T*, kDotRows> rows;
  std::array<const void*, kDotRows> ahead;
  int64_t ahead_step;
  int count;  // of the rows; the others repeat the last
};

// For at most kInputs rows of the input. `output` starts at the band's first column.
template <int kInputs, typename T>
void dot_band(const Tensor& input, const Band<T>& band, const Tensor& output) {
  if constexpr (kInputs > 1) {
    if (input.rows < kInputs) return dot_band<kInputs - 1, T>(input, band, output);
  }
  constexpr int64_t kLine = 64 / sizeof(T);
  const Rows tag;
  const float* x = input.row<float>();
  const int64_t stride = input.stride;
  const std::array<const T*, kDotRows> rows = band.rows;
  for (int64_t start = 0; start < input.cols; start += kRunTerms) {
    hn::Vec<Rows> sums[kInputs];
#pragma GCC unroll 8
    for (int i = 0; i < kInputs; ++i) sums[i] = hn::Zero(tag);
    const auto add = [&](int64_t k, auto weights) HWY_ATTR {
#pragma GCC unroll 8
      for (int i = 0; i < kInputs; ++i) sums[i] = hn::MulAdd(hn::Set(tag, x[i * stride + k]), weights, sums[i]);
    };
    const int64_t end = std::min(input.cols, start + kRunTerms);
    int64_t k = start;
    for (; k + kLine <= end; k += kLine) {
#pragma GCC unroll 8
      for (int lane = 0; lane < kDotRows; ++lane) prefetch(band.ahead[lane], k / kLine * band.ahead_step);
#pragma GCC unroll 4
      for (int64_t term = 0; term < kLine; term += kDotTerms<T>) for_each_term(rows, k + term, add);
    }
    std::array<float, kDotRows> values;
    for (; k < end; ++k) {
      for (int lane = 0; lane < kDotRows; ++lane) values[lane] = widen(rows[lane][k]);
      add(k, load(tag, values.data()));
    }
#pragma GCC unroll 8
    for (int i = 0; i < kInputs; ++i) {
      auto* const target = output.row<float>(i);
      if (band.count == kDotRows) {
        hn::StoreU(start == 0 ? sums[i] : hn::Add(sums[i], load(tag, target)), tag, target);
        continue;
      }
      hn::StoreU(sums[i], tag, values.data());
      for (int lane = 0; lane < band.count; ++lane) target[lane] = values[lane] + (start == 0 ? 0 : target[lane]);
    }
  }
}

// One sum must wait for each of its terms in turn, which is slower than reading 16-bit weights. So a single input goes
// with two whole bands of dense rows, from `weight`. Its length is a whole number of cache lines.
template <typename T>
HWY_FLATTEN void dot_two_bands(const float* x, const T* weight, int64_t terms, float* output) {
  constexpr int64_t kLine = 64 / sizeof(T);
  const Rows tag;
  std::array<const T*, kDotRows> upper;
  std::array<const T*, kDotRows> lower;
  for (int lane = 0; lane < kDotRows; ++lane) {
    upper[lane] = weight + lane * terms;
    lower[lane] = weight + (kDotRows + lane) * terms;
  }
  for (int64_t start = 0; start < terms; start += kRunTerms) {
    auto upper_sums = hn::Zero(tag);
    auto lower_sums = hn::Zero(tag);
    const auto add_terms = [&](const auto& rows, int64_t first, auto& sums) HWY_ATTR {
      for_each_term(rows, first,
                    [&](int64_t k, auto weights) HWY_ATTR { sums = hn::MulAdd(hn::Set(tag, x[k]), weights, sums); });
    };
    for (int64_t k = start; k < std::min(terms, start + kRunTerms); k += kLine) {
#pragma GCC unroll 16
      for (int64_t line = 0; line < int64_t{2} * kDotRows; ++line)
        prefetch(weight + (terms + k) * 2 * kDotRows, 64 * line);
#pragma GCC unroll 4
      for (int64_t term = k; term < k + kLine; term += kDotTerms<T>) {
        add_terms(upper, term, upper_sums);
        add_terms(lower, term, lower_sums);
      }
    }
    hn::StoreU(start == 0 ? upper_sums : hn::Add(upper_sums, load(tag, output)), tag, output);
    hn::StoreU(start == 0 ? lower_sums : hn::Add(lower_sums, load(tag, output + kDotRows)), tag, output + kDotRows);
  }
}

// `list` has the weight's row for each of the output's columns, or is null if they are in order.
template <typename T>
void dot_as(const Tensor& input, const Tensor& weight, const int32_t* list, const Tensor& output) {
  const int64_t row_bytes = weight.stride * static_cast<int64_t>(sizeof(T));
  const int64_t rows_ahead = std::max<int64_t>(kDotRows, kBytesAhead / std::max<int64_t>(weight.cols * sizeof(T), 64));
  const bool is_dense = list == nullptr && weight.stride == weight.cols;
  const auto row_at = [&](int64_t col) {
    col = std::min(col, output.cols - 1);
    return weight.row<T>(list != nullptr ? list[col] : col);
  };
  int64_t col = 0;
  if (sizeof(T) == 2 && input.rows == 1 && is_dense && row_bytes % 64 == 0) {
    for (; col + int64_t{2} * kDotRows <= output.cols; col += int64_t{2} * kDotRows)
      dot_two_bands(input.row<float>(), weight.row<T>(col), weight.cols, output.row<float>() + col);
  }
  for (; col < output.cols; col += kDotRows) {
    // Memory is fastest when it is asked for in order, so dense rows are, whatever the order of their use.
    Band<T> band{.ahead_step = is_dense ? 64 * kDotRows : 64,
                 .count = static_cast<int>(std::min<int64_t>(kDotRows, output.cols - col))};
    for (int lane = 0; lane < kDotRows; ++lane) {
      band.rows[lane] = row_at(col + lane);
      band.ahead[lane] = is_dense ? further(band.rows[0], rows_ahead * row_bytes + int64_t{64} * lane)
                                  : row_at(col + rows_ahead + lane);
    }
    for (int64_t row = 0; row < input.rows; row += kDotInputs) {
      const int64_t count = std::min<int64_t>(kDotInputs, input.rows - row);
      dot_band<kDotInputs>(input.slice_rows(row, count), band,
                           output.slice_rows(row, count).slice_cols(col, band.count));
    }
  }
}

void DotRows(const Tensor& input, const Tensor& weight, const int32_t* list, const Tensor& output) {
  if (weight.dtype == DType::f16) return dot_as<hwy::float16_t>(input, weight, list, output);
  (weight.dtype == DType::f32 ? dot_as<float> : dot_as<uint16_t>)(input, weight, list, output);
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
  const int64_t values_ahead = bytes_to_row_ahead(op.matrix, kVectors * kWidth * size_of(op.matrix.dtype));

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
    for (int j = 0; j < kVectors; ++j) hn::StoreU(sums[j], tag, output + col + j * kWidth);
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
HWY_EXPORT(CombineListedRows);
HWY_EXPORT(Transpose);

int64_t vector_lanes() { return HWY_DYNAMIC_DISPATCH(VectorLanes)(); }

void dot_rows(const Tensor& input, const Tensor& weight, const Tensor& output) {
  HWY_DYNAMIC_DISPATCH(DotRows)(input, weight, nullptr, output);
}

void combine_rows(const Tensor& factors, const Tensor& matrix, const Tensor& output, bool accumulate) {
  HWY_DYNAMIC_DISPATCH(CombineRows)(factors, matrix, output, accumulate);
}

void dot_listed_rows(const Tensor& input, const ListedRows& weight, const Tensor& output) {
  HWY_DYNAMIC_DISPATCH(DotRows)(input, weight.matrix, weight.rows.data(), output);
}

void combine_listed_rows(const float* factors, const ListedRows& values, float* output) {
  HWY_DYNAMIC_DISPATCH(CombineListedRows)(factors, values, output);
}

void transpose(const Tensor& source, const Tensor& target) { HWY_DYNAMIC_DISPATCH(Transpose)(source, target); }

}  // namespace partita::cpu
#endif
