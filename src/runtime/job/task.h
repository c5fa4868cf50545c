#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/model.h"
#include "runtime/job/dataset.h"
#include "runtime/job/deepspeed_config.h"
#include "runtime/job/generation_settings.h"

namespace partita {

// An evaluation, checked and ready to load. It is the same on every rank.
struct Task {
  std::unique_ptr<const Model> model;
  std::unique_ptr<const WeightReader> weights;
  std::optional<Tokenizer> tokenizer;
  Dataset dataset;
  EngineSettings engine;
  std::optional<GenerationSettings> generation;
  std::optional<int64_t> batch_size;
};

// Reads the job's model folder and data, but no weights. It throws InputError for whatever it cannot run, and fetches
// a hub model's weights only once all else has passed.
Task load_task(const LayeredSettings& job);

// The parts of a task that need no file but the model's config and generation settings.
void read_task_settings(const LayeredSettings& job, const ModelSpec& spec,
                        const std::function<Settings()>& stored_generation, Task& task);

}  // namespace partita
