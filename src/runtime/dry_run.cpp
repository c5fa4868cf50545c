#include "runtime/dry_run.h"

#include <algorithm>
#include <array>

#include "core/host_device.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/training_kernels.h"

namespace partita {
namespace {

class DryRun {
 public:
  explicit DryRun(const Model& model) : model_(model) {}

  Segment record(Phase phase, Mode mode) {
    FinishRecorder finishes;
    Segment segment = record_segment(mode, phase == Phase::step || phase == Phase::train, [&](ParameterSource& source) {
      const Training training{*training_kernels_, finishes, tape_};
      const Pass pass{source, *kernels_, workspace_, {}, phase == Phase::train ? &training : nullptr};
      if (phase == Phase::encode) model_.encode(pass);
      if (phase == Phase::step) model_.step(pass, 0);
      if (phase == Phase::score) model_.score(pass);
      if (phase == Phase::train) model_.train(pass);
    });
    segment.finishes = std::move(finishes.finishes);
    return segment;
  }

 private:
  const Model& model_;
  HostDevice host_;
  std::unique_ptr<Kernels> kernels_ = make_cpu_kernels();
  std::unique_ptr<TrainingKernels> training_kernels_ = make_cpu_training_kernels();
  Workspace workspace_{host_, model_.spec(), DType::f32, {}};
  Tape tape_{host_, model_.spec(), DType::f32, {}, /*recomputes=*/false};
};

}  // namespace

std::string_view name_of(Phase phase) {
  constexpr std::array<std::string_view, 4> kNames{"encode", "decode step", "score", "forward and backward"};
  return kNames.at(static_cast<size_t>(phase));
}

Schedule record_schedule(const Model& model, const std::vector<Phase>& phases) {
  DryRun run(model);
  const bool generates = std::count(phases.begin(), phases.end(), Phase::step) > 0;
  Schedule schedule;
  for (const Phase phase : phases) {
    const Mode evaluation = generates && phase != Phase::score ? Mode::generate : Mode::forward;
    schedule.push_back(run.record(phase, phase == Phase::train ? Mode::train : evaluation));
  }
  return schedule;
}

}  // namespace partita
