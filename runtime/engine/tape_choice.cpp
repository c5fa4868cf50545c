#include "runtime/engine/tape_choice.h"

#include <fmt/format.h>

#include <numeric>

#include "runtime/engine/pass_buffers.h"

namespace partita {
namespace {

// In longer rows, attending again takes more time than copying attention's results to main memory and back.
constexpr int64_t kLongRow = 8192;

}  // namespace

TapeChooser::TapeChooser(const Model& model, DType dtype, const BatchLimits& capacity, const TrainingSettings& settings,
                         bool is_for_gpu)
    : model_(model),
      dtype_(dtype),
      capacity_(capacity),
      may_recompute_(settings.recomputes.value_or(true) || settings.offloads_activations),
      is_for_gpu_(is_for_gpu) {
  if (settings.recomputes.value_or(false) || settings.offloads_activations)
    asked_.recomputed_blocks = model.block_count();
  if (settings.offloads_activations) asked_.offloaded_blocks = model.block_count();
}

TierBytes TapeChooser::bytes_of(const TapePlan& plan) const {
  Arena device;
  Arena host;
  [[maybe_unused]] const TrainingBuffers counted(device, host, model_, dtype_, capacity_, plan);
  return {device.used(), host.used()};
}

TapePlan TapeChooser::raised(TapePlan plan, int TapePlan::*count, int64_t room) const {
  if (bytes_of(plan).device <= room) return plan;
  int too_few = plan.*count;
  int enough = model_.block_count();
  while (enough - too_few > 1) {
    plan.*count = std::midpoint(too_few, enough);
    (bytes_of(plan).device <= room ? enough : too_few) = plan.*count;
  }
  plan.*count = enough;
  return plan;
}

TapePlan TapeChooser::within(const TierBytes& room) const {
  if (!may_recompute_) return asked_;
  const TapePlan recomputing = raised(asked_, &TapePlan::recomputed_blocks, room.device);
  const TapePlan repeating = raised(recomputing, &TapePlan::repeated_attentions, room.device);
  if (!is_for_gpu_) return repeating;
  // Offloading, with attention repeated only as far as main memory demands.
  for (TapePlan start = capacity_.longest > kLongRow ? recomputing : repeating;
       start.repeated_attentions <= model_.block_count(); ++start.repeated_attentions) {
    const TapePlan plan = raised(start, &TapePlan::offloaded_blocks, room.device);
    const TierBytes bytes = bytes_of(plan);
    if (bytes.device <= room.device && bytes.host <= std::max<int64_t>(room.host, 0)) return plan;
  }
  return raised(repeating, &TapePlan::offloaded_blocks, room.device);
}

TapePlan TapeChooser::with_logits(TapePlan plan, int64_t bytes) const {
  if (plan.recomputed_blocks > 0) return plan;
  const int64_t segment_bytes = LogitFold::kSegment * size_of(dtype_) + size_of(DType::f32);  // with its shift
  plan.kept_logits = std::clamp<int64_t>(bytes / segment_bytes * LogitFold::kSegment, 0,
                                         capacity_.target_tokens * model_.spec().vocabulary);
  return plan;
}

std::vector<std::string> TapeChooser::explain(const TapePlan& plan) const {
  std::vector<std::string> notices;
  const auto say = [&](const char* key, int TapePlan::*count) {
    if (plan.*count == asked_.*count) return;
    notices.push_back(fmt::format("{} is on for {} of the {} blocks, since a step does not fit in memory without it",
                                  key, plan.*count, model_.block_count()));
  };
  say("gradient_checkpointing", &TapePlan::recomputed_blocks);
  say("activation_offloading", &TapePlan::offloaded_blocks);
  return notices;
}

}  // namespace partita
