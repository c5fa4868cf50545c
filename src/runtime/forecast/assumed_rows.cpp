#include "runtime/forecast/assumed_rows.h"

#include <fmt/format.h>

#include "runtime/job/row_reader.h"

namespace partita {
namespace {

constexpr int64_t kUsualSource = 1024;
constexpr int64_t kUsualTarget = 128;
constexpr int64_t kUsualBatch = 8;

// `generation` is null unless the row is generated from.
Example longest_row(const LayeredSettings& job, const ModelSpec& spec, const GenerationSettings* generation,
                    bool has_loss) {
  const int64_t positions = most_positions(spec);
  const auto length = [&](const Setting& setting, int64_t usual) {
    return std::min(setting.integer(1).value_or(usual), positions);
  };
  const bool has_prompt = !spec.encoder && generation != nullptr;
  const int64_t source = length(job["max_source_length"], std::min(kUsualSource, positions / (has_prompt ? 2 : 1)));
  const int64_t target = length(job["max_target_length"], kUsualTarget);
  const int64_t text = length(job["block_size"], source + (has_prompt || job["max_target_length"] ? target : 0));
  Example row = random_example(spec, 0, spec.encoder || has_prompt ? source : 0,
                               !has_loss      ? 0
                               : spec.encoder ? target
                                              : text);
  if (generation != nullptr) limit_generation(row, *generation, spec);
  return row;
}

std::string lengths_of(const Example& row) {
  return fmt::format("rows of {} source and {} target tokens", row.source.size(), row.inputs.size());
}

}  // namespace

std::string assume_training_rows(const LayeredSettings& job, Task& task, int ranks) {
  TrainingSettings& training = task.engine.training.value();
  training.learning_rate.stated.clear();  // they are checked against the number of steps, which is unknown
  const Example row = longest_row(job, task.model->spec(), nullptr, /*has_loss=*/true);
  task.training_data.examples.assign(training.micro_batch * training.accumulation * ranks, row);
  return lengths_of(row);
}

std::string assume_evaluation_rows(const LayeredSettings& job, Task& task) {
  task.dataset.has_loss = task.purpose != Purpose::generate;
  const Example row =
      longest_row(job, task.model->spec(), task.generation ? &*task.generation : nullptr, task.dataset.has_loss);
  task.dataset.examples.assign(task.batch_size.value_or(kUsualBatch), row);
  return lengths_of(row);
}

}  // namespace partita
