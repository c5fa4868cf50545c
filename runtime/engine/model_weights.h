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
  std::vector<Parameter> carried;              // the files' other tensors, which a save copies from `reader`
  // With an adapter whose weights have values.
  std::shared_ptr<const Model> base;
  std::shared_ptr<const WeightReader> base_reader;
  std::optional<std::string> base_checksum;
  // Of all the base's values. It is what the adapter's checkpoint says, if anything, until check_base has run.
  std::optional<std::string> base_digest;

  // DPO's or GRPO's reference, for the same tensors. Null if it is these very weights, or there is none.
  std::shared_ptr<const WeightReader> reference;
  bool is_reference_the_base = false;  // with a new adapter, which adds nothing to it

  const WeightReader& reference_reader() const { return reference ? *reference : *reader; }
};

// Those of the folder and of its adapter, or of the checkpoint to resume from. A hub's are fetched now. It reads no
// more of them than it must, and may throw InputError.
ModelWeights open_weights(const ModelFolder& folder, const Job& job, bool trains,
                          std::unique_ptr<ShardedCheckpoint> resumed = nullptr);

// Gives `weights`, which are the folder's, their reference: the job's ref_model, or else the weights with which the run
// began. `first_adapter` is the one that the job's model brings, if any. It may throw InputError.
void open_reference(const ModelFolder& folder, const Job& job, const std::optional<ModelFolder::Adapter>& first_adapter,
                    ModelWeights& weights);

// For planning: weights that have no values.
ModelWeights blank_weights(const ModelFolder& folder);

}  // namespace partita
