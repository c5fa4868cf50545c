#include "partition/trace.h"

namespace partita {
namespace {

class Recorder final : public ParameterSource {
 public:
  explicit Recorder(std::vector<UnitId>& uses) : uses_(uses) {}
  Tensor replicated(ParameterId /*id*/) const override { return {}; }

 private:
  void acquire(UnitId unit) override { uses_.push_back(unit); }
  void release() noexcept override {}
  void linear(ParameterId /*weight*/, const LinearOp& /*op*/) override {}
  void embed(ParameterId /*table*/, const EmbedOp& /*op*/) override {}

  std::vector<UnitId>& uses_;
};

}  // namespace

std::string_view name_of(Mode mode) { return mode == Mode::forward ? "forward" : "generate"; }

Segment record_segment(Mode mode, bool repeats, const std::function<void(ParameterSource&)>& pass) {
  Segment segment{mode, repeats, {}};
  Recorder recorder(segment.uses);
  pass(recorder);
  return segment;
}

}  // namespace partita
