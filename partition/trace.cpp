#include "partition/trace.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace partita {
namespace {

class Recorder final : public ParameterSource {
 public:
  explicit Recorder(Segment& segment) : segment_(segment) {}
  Tensor replicated(ParameterId /*id*/) const override { return {}; }

 private:
  void acquire(UnitId unit) override { segment_.uses.push_back(unit); }
  void release() noexcept override {}
  void linear(Matrices weight, const LinearOp& /*op*/) override { segment_.multiplied.push_back(weight.last); }
  void linear_backward(ParameterId /*weight*/, const LinearBackwardOp& /*op*/) override {}
  void expert_linear(ParameterId stack, const ExpertLinearOp& op) override {
    segment_.routed.push_back({stack, op.choices.count, op.choices.chosen});
  }
  void lm_head(ParameterId /*weight*/, const LmHeadOp& /*op*/) override {}
  void embed(Matrices table, const EmbedOp& /*op*/) override { segment_.looked_up.push_back(table.last); }

  Segment& segment_;
};

}  // namespace

std::string_view name_of(Mode mode) {
  return mode == Mode::forward ? "forward" : mode == Mode::generate ? "generate" : "train";
}

std::vector<size_t> in_order_of_use(const Schedule& schedule, size_t unit_count) {
  std::vector<size_t> first_use(unit_count, std::numeric_limits<size_t>::max());
  size_t time = 0;
  for (const Segment& segment : schedule) {
    for (const UnitId unit : segment.uses) first_use[unit] = std::min(first_use[unit], time++);
  }
  std::vector<size_t> units(unit_count);
  std::iota(units.begin(), units.end(), 0);
  std::stable_sort(units.begin(), units.end(),
                   [&](size_t left, size_t right) { return first_use[left] < first_use[right]; });
  return units;
}

Segment record_segment(Mode mode, bool repeats, const std::function<void(ParameterSource&)>& pass) {
  Segment segment{mode, repeats, {}};
  Recorder recorder(segment);
  pass(recorder);
  return segment;
}

}  // namespace partita
