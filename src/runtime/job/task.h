#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/sharded_checkpoint.h"
#include "model/model.h"
#include "runtime/job/dataset.h"
#include "runtime/job/deepspeed_config.h"
#include "runtime/job/generation_settings.h"
#include "runtime/job/metric_names.h"
#include "text/tokenizer.h"

namespace partita {

// `verify` needs no data: without a validation_file it makes a row up.
enum class Purpose { evaluate, generate, verify, train };

// How much of an evaluation's logits a rank holds in main memory at once.
enum class HeldLogits { one_row, one_round, all_rows, one_padded_array };

// A job, checked and ready to load. It is the same on every rank.
struct Task {
  Purpose purpose = Purpose::evaluate;
  std::filesystem::path folder;
  std::shared_ptr<const Model> model;
  std::shared_ptr<const WeightReader> weights;
  std::optional<DType> stored_dtype;           // of the weights in the model's folder
  std::shared_ptr<const Tokenizer> tokenizer;  // null if the model has none
  Dataset dataset;                             // to evaluate or generate from; training may have none
  EngineSettings engine;
  std::optional<GenerationSettings> generation;
  MetricNames metrics;
  std::optional<int64_t> batch_size;
  std::string metric_prefix = "eval";
  bool keeps_logits = false;
  HeldLogits held_logits = HeldLogits::one_row;  // if it keeps them
  bool batch_eval_metrics = false;

  Dataset training_data;
  BatchLimits training_limits;  // to make room for, beyond what `training_data` needs
  std::filesystem::path tokenizer_folder;
  const ShardedCheckpoint* resumed = nullptr;  // `weights`, if training carries on from them
  Json saved_generation;  // all of a saved folder's generation_config.json; null to copy the model's own
};

// What a caller adds to the job's keys.
struct TaskInputs {
  std::optional<RowSource> training_rows;  // in place of the job's, like the next
  std::optional<RowSource> evaluation_rows;
  bool rows_may_come_later = false;
  bool follows_examples = false;  // transformers' example scripts decide what the job leaves open
  bool wants_logits = false;      // unless the task generates
  bool may_generate = true;
  std::optional<std::string> metric_prefix;
  HeldLogits held_logits = HeldLogits::one_row;
};

std::filesystem::path output_folder(const LayeredSettings& job);

// Reads the job's model folder and data, but no weights. It throws InputError for whatever it cannot run, and fetches
// a hub model's weights only once all else has passed.
Task load_task(const LayeredSettings& job, Purpose purpose, int ranks = 1, const TaskInputs& inputs = {});

// Another evaluation or generation with `base`'s model and engine. It holds no training data.
Task derive_task(const Task& base, const LayeredSettings& job, Purpose purpose, const TaskInputs& inputs);

// Further rows to train `base`'s model on.
Dataset load_training_rows(const Task& base, const LayeredSettings& job, const RowSource& rows);

// For planning: a task from the model's config alone, whose weights have no values. It has rows if its data can be
// read.
struct Sketch {
  Task task;
  std::optional<std::string> no_training_rows;  // why the task needs rows that it lacks, like the next
  std::optional<std::string> no_evaluation_rows;
};
Sketch sketch_task(const LayeredSettings& job, Purpose purpose, int ranks);

// What a job is for when no command says it: as do_train says, or else as its data suggests.
Purpose purpose_of(const LayeredSettings& job);

// The model of a checkpoint that holds a head only if its config unties it.
ModelSpec describe_from_config(const Settings& config);
std::unique_ptr<const WeightReader> make_blank_weights();

// The parts of a task that need no file but the model's `config` and what is in the task's folder.
void read_task_settings(const LayeredSettings& job, const Settings& config, const ModelSpec& spec, Task& task,
                        int ranks = 1, const TaskInputs& inputs = {});

// Random tokens, with labels if `target_tokens` is not 0.
Example random_example(const ModelSpec& spec, uint64_t stream, int64_t source_tokens, int64_t target_tokens);

}  // namespace partita
