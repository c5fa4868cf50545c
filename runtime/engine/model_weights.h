#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "io/checkpoint/sharded_checkpoint.h"
#include "model/model.h"
#include "runtime/job/model_folder.h"

namespace partita {

// A model's structure, and the files that hold its weights. None of the weights is in memory.
struct ModelWeights {
  std::shared_ptr<const Model> model;
  std::shared_ptr<const WeightReader> reader;
  std::optional<DType> stored_dtype;
  const ShardedCheckpoint* resumed = nullptr;  // `reader`, if training carries on from it
};

// `path` is a Hugging Face folder or a sharded checkpoint, and `folder` has its config. They read no more of the
// weights than they must, and may throw InputError.
ModelWeights open_weights(const std::filesystem::path& path, const ModelFolder& folder, bool trains);
ModelWeights open_weights_to_resume(std::unique_ptr<ShardedCheckpoint> checkpoint, const ModelFolder& folder);

// For planning: weights that have no values.
ModelWeights blank_weights(ModelSpec spec);

}  // namespace partita
