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
  std::vector<UnitId> finishes;  // in training, the order in which a pass finishes gradients
  // The matrix of each product and of each lookup.
  std::vector<ParameterId> multiplied;
  std::vector<ParameterId> looked_up;
  bool in_place = false;  // runs on the shards, and gathers nothing

  bool decodes() const { return repeats && mode == Mode::generate; }
};

// The segments in the order that one batch runs them; the next batch starts again at the first.
// A mode's trace is its segments.
using Schedule = std::vector<Segment>;

// All units, by their first use. Those that nothing uses come last.
std::vector<size_t> in_order_of_use(const Schedule& schedule, size_t unit_count);

// A dry run: `pass` gets a source that notes leases and computes nothing.
Segment record_segment(Mode mode, bool repeats, const std::function<void(ParameterSource&)>& pass);

// A dry run's sink.
class FinishRecorder final : public GradientSink {
 public:
  Tensor replicated(ParameterId /*id*/) override { return {}; }
  void add_weight_gradient(ParameterId /*weight*/, const Tensor& /*output_gradient*/,
                           const Tensor& /*input*/) override {}
  void add_rows(ParameterId /*table*/, const EmbedBackwardOp& /*op*/) override {}
  void finish(UnitId unit) override { finishes.push_back(unit); }

  std::vector<UnitId> finishes;
};

}  // namespace partita
