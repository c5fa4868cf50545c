#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "core/gradient_sink.h"

namespace partita {

enum class Mode { forward, generate, train };

std::string_view name_of(Mode mode);

// Part of a mode's trace: the order in which one stretch of model code leases units. It never changes once recorded.
struct Segment {
  Mode mode = Mode::forward;
  bool repeats = false;  // runs many times in a row, as a decode or training step does
  std::vector<UnitId> uses;
  std::vector<int64_t> finishes;  // by unit, in training: how often a pass finishes its gradient
};

// The segments in the order that one batch runs them; the next batch starts again at the first.
// A mode's trace is its segments.
using Schedule = std::vector<Segment>;

// All units, by their first use. Those that nothing uses come last.
std::vector<size_t> in_order_of_use(const Schedule& schedule, size_t unit_count);

// A dry run: `pass` gets a source that notes leases and computes nothing.
Segment record_segment(Mode mode, bool repeats, const std::function<void(ParameterSource&)>& pass);

// A dry run's sink.
class FinishCounter final : public GradientSink {
 public:
  explicit FinishCounter(size_t units) : counts(units) {}

  Tensor replicated(ParameterId /*id*/) override { return {}; }
  void add_product(ParameterId /*weight*/, const Tensor& /*output_gradient*/, const Tensor& /*input*/) override {}
  void add_rows(ParameterId /*table*/, const EmbedBackwardOp& /*op*/) override {}
  void finish(UnitId unit) override { ++counts[unit]; }

  std::vector<int64_t> counts;  // by unit
};

}  // namespace partita
