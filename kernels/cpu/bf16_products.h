#pragma once

#include "core/tensor.h"

// Products with an x86 CPU's bf16 instructions. Each sum takes its terms in order, whatever lies beside it.
namespace partita::cpu {

enum class Bf16Instructions { none, avx512, amx };

// The best that this CPU has. oneDNN's ONEDNN_MAX_CPU_ISA can lower it.
Bf16Instructions bf16_instructions();

// A panel is 16 rows of an input, laid out as [terms / 2, 16] pairs of neighbouring terms.
constexpr int64_t kBf16PanelRows = 16;
constexpr int64_t kBf16StripRows = 96;
constexpr int64_t kBf16TermMultiple = 32;

// Writes up to a panel's rows, with zeros for the rest. `panel` is fp32 [1, 8 * terms], for terms rounded up.
void pack_bf16_panel(const Tensor& input, const Tensor& panel);

// sums [kBf16StripRows, 16 * panels] = strip * input^T. The strip is bf16 [kBf16StripRows, terms rounded up], and
// `panels` has one or two rows. With `prefetches`, it asks for the rows that follow those it reads.
void multiply_bf16_panels(const Tensor& strip, const Tensor& panels, const Tensor& sums, bool prefetches);

}  // namespace partita::cpu
