#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "core/gradient_sink.h"

// A trace is the order in which the model leases units. It is recorded once, by a dry run of the real model code, and
// the planner prefetches from it.
namespace partita {

// The kind of work that a trace covers: scoring, generation or training.
enum class Mode { forward, generate, train };

std::string_view name_of(Mode mode);

// The trace of one kind of pass, such as a prefill, a decode step, or a micro-batch's forward and backward. It never
// changes once recorded.
struct Segment {
  Mode mode = Mode::forward;
  bool repeats = false;  // runs many times in a row, as a decode step or a micro-batch does
  std::vector<UnitId> uses;
  std::vector<UnitId> finishes;  // in training, the order in which backward finishes units
  // The weight of each matmul, and the table of each embedding look-up.
  std::vector<ParameterId> multiplied;
  std::vector<ParameterId> looked_up;
  // Each product with a stack of experts.
  struct Routed {
    ParameterId stack;
    int count;
    int chosen;
  };
  std::vector<Routed> routed;
  bool in_place = false;  // runs on the shards, and gathers nothing

  bool decodes() const { return repeats && mode == Mode::generate; }
};

// The segments in the order that one batch runs them; the next batch starts again at the first.
// A mode's trace is its segments.
using Schedule = std::vector<Segment>;

// All units, by their first use. Those that nothing uses come last.
std::vector<size_t> in_order_of_use(const Schedule& schedule, size_t unit_count);

// Records a segment by a dry run: `pass` gets a source that notes leases and computes nothing.
Segment record_segment(Mode mode, bool repeats, const std::function<void(ParameterSource&)>& pass);

// The GradientSink of a dry run, which notes the order for Segment::finishes.
class FinishRecorder final : public GradientSink {
 public:
  Tensor replicated(ParameterId /*id*/) override { return {}; }
  MatrixGradient open_matrix(ParameterId /*weight*/, bool /*can_square*/) override { return {}; }
  void add_rows(ParameterId /*table*/, const EmbedBackwardOp& /*op*/) override {}
  void finish(UnitId unit) override { finishes.push_back(unit); }

  std::vector<UnitId> finishes;
};

}  // namespace partita
