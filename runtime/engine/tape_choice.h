#pragma once

#include <string>

#include "model/model.h"
#include "partition/offload.h"
#include "runtime/job/training_settings.h"

namespace partita {

// Chooses how much a training pass keeps. It gives up first what is cheapest to get back: logits, then the blocks'
// matmuls, and then attention's results and the room for checkpoints on the device.
class TapeChooser {
 public:
  // The model must outlive it.
  TapeChooser(const Model& model, DType dtype, const BatchLimits& capacity, const TrainingSettings& settings,
              bool is_for_gpu);

  // Of all the pass's buffers.
  TierBytes bytes_of(const TapePlan& plan) const;
  // The plan that keeps the most within `room`, or if none fits, the least. It keeps no logits to spare.
  TapePlan within(const TierBytes& room) const;
  // With as many logits as so many more bytes hold, unless the plan recomputes.
  TapePlan with_logits(TapePlan plan, int64_t bytes) const;
  // What a user should know of the plan, if it saves more memory than the job asked for.
  std::vector<std::string> explain(const TapePlan& plan) const;

 private:
  // Raises one of the plan's counts just as far as it needs to fit on the device, or else to all blocks.
  TapePlan raised(TapePlan plan, int TapePlan::*count, int64_t room) const;

  const Model& model_;
  DType dtype_;
  BatchLimits capacity_;
  TapePlan asked_;
  bool may_recompute_;
  bool is_for_gpu_;
};

}  // namespace partita
