#include "runtime/engine/tracing.h"

#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/training_kernels.h"
#include "runtime/engine/pass_buffers.h"

namespace partita {
namespace {

Segment record_pass(const Model& model, PassKind kind, Mode mode) {
  Arena no_memory;
  const TrainingBuffers buffers(no_memory, no_memory, model, DType::f32, {}, {});
  const std::unique_ptr<Kernels> kernels = make_cpu_kernels();
  const std::unique_ptr<TrainingKernels> training_kernels = make_cpu_training_kernels();
  FinishRecorder gradients;
  const TrainingPass training{*training_kernels, buffers.tape.scratch, &gradients};

  const bool repeats = kind == PassKind::decode || kind == PassKind::train;
  Segment segment = record_segment(mode, repeats, [&](ParameterSource& source) {
    const Pass pass = buffers.pass(source, *kernels, kind == PassKind::train ? &training : nullptr);
    switch (kind) {
      case PassKind::train:
        model.forward(pass, buffers.tape);
        return model.backward(pass, buffers.tape);
      case PassKind::prefill:
        return model.encoder() ? model.encode(pass) : model.step(pass);
      case PassKind::decode:
        return model.step(pass);
      case PassKind::score:
        return model.score(pass);
    }
  });
  segment.finishes = std::move(gradients.finishes);
  return segment;
}

}  // namespace

Schedule record_schedule(const Model& model, const std::set<PassKind>& passes) {
  Schedule schedule;
  for (const PassKind kind : passes) {
    const Mode inference =
        passes.contains(PassKind::decode) && kind != PassKind::score ? Mode::generate : Mode::forward;
    schedule.push_back(record_pass(model, kind, kind == PassKind::train ? Mode::train : inference));
  }
  return schedule;
}

}  // namespace partita
