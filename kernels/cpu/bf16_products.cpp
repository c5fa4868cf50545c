#include "kernels/cpu/bf16_products.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <oneapi/dnnl/dnnl.hpp>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace partita::cpu {

// oneDNN also asks Linux for leave to use AMX.
Bf16Instructions bf16_instructions() {
  static const Bf16Instructions best = [] {
    [[maybe_unused]] const auto has = [](dnnl::cpu_isa isa) {
      const auto wanted = static_cast<unsigned>(isa);
      return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
    };
#ifdef __x86_64__
    if (has(dnnl::cpu_isa::avx512_core_amx)) return Bf16Instructions::amx;
    if (has(dnnl::cpu_isa::avx512_core_bf16)) return Bf16Instructions::avx512;
#endif
    return Bf16Instructions::none;
  }();
  return best;
}

void pack_bf16_panel(const Tensor& input, const Tensor& panel) {
  auto* const pairs = panel.row<uint32_t>();
  if (input.rows < kBf16PanelRows || input.cols % kBf16TermMultiple != 0) std::fill_n(pairs, panel.cols, 0);
  for (int64_t first = 0; first < input.cols; first += kBf16TermMultiple) {
    const int64_t count = std::min(kBf16TermMultiple, input.cols - first);
    for (int64_t row = 0; row < input.rows; ++row) {
      const uint16_t* terms = input.row<uint16_t>(row) + first;
      uint32_t* const target = pairs + first / 2 * kBf16PanelRows + row;
      for (int64_t i = 0; i < count / 2; ++i) std::memcpy(target + i * kBf16PanelRows, terms + 2 * i, sizeof(uint32_t));
      if (count % 2 == 1) target[count / 2 * kBf16PanelRows] = terms[count - 1];
    }
  }
}

#ifdef __x86_64__

namespace {

// Memory is fastest when it is asked for in order. So while `rows` rows from `first` are read side by side, each step
// of 32 terms asks for as many lines of the rows after them. Those may lie past the matrix, since this is only a hint.
void prefetch_next_rows(const uint16_t* first, int64_t rows, int64_t stride, int64_t term) {
  const intptr_t start = std::bit_cast<intptr_t>(first) + 2 * rows * (stride + term);
  for (int64_t line = 0; line < rows; ++line) __builtin_prefetch(std::bit_cast<const void*>(start + 64 * line), 0, 2);
}

template <int kPanels>
__attribute__((target("avx512f,avx512bf16"))) void multiply_with_avx512(const Tensor& strip, const Tensor& panels,
                                                                        const Tensor& sums, bool prefetches) {
  constexpr int kRows = 12;  // enough sums to hide the latency of each
  const int64_t stride = strip.stride;
  for (int64_t first = 0; first < kBf16StripRows; first += kRows) {
    const uint16_t* weights = strip.row<uint16_t>(first);
    __m512 totals[kRows][kPanels];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kPanels; ++i) totals[i / kPanels][i % kPanels] = _mm512_setzero_ps();
    for (int64_t term = 0; term < strip.cols; term += 2) {
      if (prefetches && term % kBf16TermMultiple == 0) prefetch_next_rows(weights, kRows, stride, term);
      __m512i inputs[kPanels];
#pragma GCC unroll 2
      for (int j = 0; j < kPanels; ++j)
        inputs[j] = _mm512_loadu_si512(panels.row<uint32_t>(j) + term / 2 * kBf16PanelRows);
#pragma GCC unroll 12
      for (int i = 0; i < kRows; ++i) {
        int32_t pair = 0;
        std::memcpy(&pair, weights + i * stride + term, sizeof(pair));
        const auto both = reinterpret_cast<__m512bh>(_mm512_set1_epi32(pair));
#pragma GCC unroll 2
        for (int j = 0; j < kPanels; ++j)
          totals[i][j] = _mm512_dpbf16_ps(totals[i][j], reinterpret_cast<__m512bh>(inputs[j]), both);
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kPanels; ++i)
      _mm512_storeu_ps(sums.row<float>(first + i / kPanels) + i % kPanels * kBf16PanelRows,
                       totals[i / kPanels][i % kPanels]);
  }
}

// All eight tiles have 16 rows of 64 bytes. 0 to 3 hold sums, 4 and 5 weights, and 6 and 7 inputs.
struct alignas(64) TileConfig {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};

__attribute__((target("amx-tile,amx-bf16"))) void multiply_with_amx(const Tensor& strip, const Tensor& panels,
                                                                    const Tensor& sums, bool prefetches) {
  constexpr int64_t kRows = 16;
  static constexpr TileConfig kConfig;
  const bool has_two = panels.rows == 2;
  const int64_t weight_bytes = 2 * strip.stride;
  const int64_t sum_bytes = 4 * sums.stride;
  asm volatile("" ::"r"(&kConfig) : "memory");  // GCC does not know what the tile instructions read
  _tile_loadconfig(&kConfig);
  for (int64_t first = 0; first < kBf16StripRows; first += 2 * kRows) {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (int64_t term = 0; term < strip.cols; term += kBf16TermMultiple) {
      if (prefetches) prefetch_next_rows(strip.row<uint16_t>(first), 2 * kRows, strip.stride, term);
      _tile_loadd(4, strip.row<uint16_t>(first) + term, weight_bytes);
      _tile_loadd(6, panels.row<uint32_t>(0) + term / 2 * kBf16PanelRows, 64);
      _tile_dpbf16ps(0, 4, 6);
      _tile_loadd(5, strip.row<uint16_t>(first + kRows) + term, weight_bytes);
      _tile_dpbf16ps(1, 5, 6);
      if (!has_two) continue;
      _tile_loadd(7, panels.row<uint32_t>(1) + term / 2 * kBf16PanelRows, 64);
      _tile_dpbf16ps(2, 4, 7);
      _tile_dpbf16ps(3, 5, 7);
    }
    _tile_stored(0, sums.row<float>(first), sum_bytes);
    _tile_stored(1, sums.row<float>(first + kRows), sum_bytes);
    if (!has_two) continue;
    _tile_stored(2, sums.row<float>(first) + kBf16PanelRows, sum_bytes);
    _tile_stored(3, sums.row<float>(first + kRows) + kBf16PanelRows, sum_bytes);
  }
  _tile_release();
  asm volatile("" ::: "memory");
}

}  // namespace

void multiply_bf16_panels(const Tensor& strip, const Tensor& panels, const Tensor& sums, bool prefetches) {
  if (bf16_instructions() == Bf16Instructions::amx) return multiply_with_amx(strip, panels, sums, prefetches);
  (panels.rows == 1 ? multiply_with_avx512<1> : multiply_with_avx512<2>)(strip, panels, sums, prefetches);
}

#else

void multiply_bf16_panels(const Tensor&, const Tensor&, const Tensor&, bool) { __builtin_unreachable(); }

#endif

}  // namespace partita::cpu
