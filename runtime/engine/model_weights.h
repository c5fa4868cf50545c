#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "io/checkpoint/sharded_checkpoint.h"
#include "model/model.h"
#include "runtime/job/job.h"
#include "runtime/job/model_folder.h"

namespace partita {

// A model's structure, and the files that hold its weights. None of the weights is in memory.
struct ModelWeights {
  std::shared_ptr<const Model> model;
  std::shared_ptr<const WeightReader> reader;
  std::optional<DType> stored_dtype;
  const ShardedCheckpoint* resumed = nullptr;  // that `reader` reads, if training carries on from it
  // With an adapter whose weights have values.
  std::shared_ptr<const Model> base;
  std::optional<std::string> base_checksum;
};

// Those of the folder and of its adapter, or of the checkpoint to resume from. A hub's are fetched now. It reads no
// more of them than it must, and may throw InputError.
ModelWeights open_weights(const ModelFolder& folder, const Job& job, bool trains,
                          std::unique_ptr<ShardedCheckpoint> resumed = nullptr);

// For planning: weights that have no values.
ModelWeights blank_weights(const ModelFolder& folder);

}  // namespace partita
