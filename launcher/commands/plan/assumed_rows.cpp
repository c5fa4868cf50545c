#include "launcher/commands/plan/assumed_rows.h"

#include <fmt/format.h>

#include "runtime/data/row_reader.h"

namespace partita {
namespace {

constexpr int64_t kUsualSource = 1024;
constexpr int64_t kUsualTarget = 128;
constexpr int64_t kUsualBatch = 8;

// The job's lengths are taken as they are, or refused. `generation` is null unless the row is generated from.
Example longest_row(const LayeredSettings& job, const ModelSpec& spec, const GenerationSettings* generation,
                    bool has_loss, const Setting& target_limit) {
  const int64_t positions = most_positions(spec);
  const auto length = [&](const Setting& setting, int64_t least, int64_t usual) {
    const std::optional<int64_t> stated = setting.integer(least);
    if (stated > positions) setting.refuse(fmt::format("a row of this model may have at most {} tokens", positions));
    return stated.value_or(std::min(usual, positions));
  };
  const bool has_prompt = !spec.encoder && generation != nullptr;
  const int64_t source = length(job["max_source_length"], 1, std::min(kUsualSource, positions / (has_prompt ? 2 : 1)));
  int64_t target = length(target_limit, 1, kUsualTarget);
  if (!spec.encoder) {
    target = std::min(source + (has_prompt || target_limit ? target : 0), positions);  // as a run cuts completions
    if (!has_prompt) target = length(job["block_size"], 2, target);
  }
  Example row = random_example(spec, 0, spec.encoder || has_prompt ? source : 0, has_loss ? target : 0);
  if (generation != nullptr) limit_generation(row, *generation, spec);
  return row;
}

std::string lengths_of(const Example& row) {
  return fmt::format("rows of {} source and {} target tokens", row.source.size(), row.inputs.size());
}

}  // namespace

std::string assume_training_rows(const LayeredSettings& job, CheckedJob& checked, int ranks) {
  TrainingSettings& training = checked.engine.training.value();
  training.learning_rate.stated.clear();  // they are checked against the number of steps, which is unknown
  const Example row =
      longest_row(job, checked.weights.model->spec(), nullptr, /*has_loss=*/true, job["max_target_length"]);
  const int64_t most = job["max_train_samples"].integer(1).value_or(Settings::kLargest);
  checked.training_data.examples.assign(std::min(training.micro_batch * training.accumulation * ranks, most), row);
  return lengths_of(row);
}

std::string assume_evaluation_rows(const LayeredSettings& job, CheckedJob& checked) {
  checked.evaluation.data.has_loss = !checked.evaluation.settings.request.is_prediction;
  const Example row =
      longest_row(job, checked.weights.model->spec(), checked.evaluation.generation(), checked.evaluation.data.has_loss,
                  job[job["val_max_target_length"] ? "val_max_target_length" : "max_target_length"]);
  const Setting most = job[checked.evaluation.data.has_loss ? "max_eval_samples" : "max_predict_samples"];
  checked.evaluation.data.examples.assign(
      std::min(checked.evaluation.settings.batch_size.value_or(kUsualBatch), most.integer(1).value_or(kLargestBatch)),
      row);
  return lengths_of(row);
}

}  // namespace partita
