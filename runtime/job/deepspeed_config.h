#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "partition/planner.h"
#include "runtime/job/job.h"
#include "runtime/job/offload_settings.h"
#include "runtime/job/token_loss.h"
#include "runtime/job/training_settings.h"

namespace partita {

struct Sharding {
  Budget budget;
  int64_t persistence_threshold = 0;
  int stage = 3;
  std::optional<int64_t> group_size;  // zero_hpz_partition_size; unset, a host's ranks if memory allows
};

enum class DecodeRequest { automatic, gather, in_place };

// What a job and its DeepSpeed config say together.
struct EngineSettings {
  DType dtype = DType::f32;
  Sharding sharding;
  bool has_config = false;
  std::vector<std::string> unused;  // keys of the DeepSpeed config that have no effect
  TokenLoss loss;
  OffloadSettings offload;
  std::optional<TrainingSettings> training;
  DecodeRequest decoding = DecodeRequest::automatic;
  // The 16 bits are mixed precision alone, under which Trainer holds and saves the weights in the type that it loaded.
  bool keeps_stored_dtype = false;
  std::optional<DType> loaded_dtype;  // that type, if the dtype key gives it; otherwise it is the folder's
};

// What dtype or torch_dtype asks for, if anything. `auto` is the type that the model's config.json gives.
std::optional<DType> named_dtype(const ModelKeys& keys, const Settings& model_config);

// `hidden` is the model's hidden size, from which transformers fills "auto". Without a DeepSpeed config, the
// result is stage 3 with no limit but memory.
//
// Training's keys are read only with `training_ranks`. A command that trains passes it in every call, and calls
// LearningRate::check once it knows the number of steps.
EngineSettings read_engine_settings(const Job& job, int64_t hidden, std::optional<int> training_ranks = {},
                                    const Settings& model_config = {});

}  // namespace partita
