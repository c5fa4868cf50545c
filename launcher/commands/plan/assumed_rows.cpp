#include "launcher/commands/plan/assumed_rows.h"

#include <fmt/format.h>

#include "launcher/commands/bench/made_up_rows.h"

namespace partita {
namespace {

// The job's lengths are taken as they are, or refused. `generation` is null unless the row is generated from.
Example longest_row(const Job& job, const ModelSpec& spec, const GenerationSettings* generation, bool has_loss,
                    const IntegerKey& target_limit) {
  const DataKeys& keys = job.data;
  const int64_t positions = most_positions(spec);
  const auto length = [&](const IntegerKey& key, int64_t usual) {
    const std::optional<int64_t> stated = key.stated();
    if (stated > positions) key.refuse(fmt::format("a row of this model may have at most {} tokens", positions));
    return stated.value_or(std::min(usual, positions));
  };
  const bool has_prompt = !spec.encoder && generation != nullptr;
  const int64_t source =
      length(keys.max_source_length, std::min(keys.max_source_length.by_default(), positions / (has_prompt ? 2 : 1)));
  int64_t target = length(target_limit, keys.max_target_length.by_default());
  if (!spec.encoder) {
    target = std::min(source + (has_prompt || target_limit ? target : 0), positions);  // as a run cuts completions
    const std::optional<SftSettings> sft = read_sft_settings(job, /*has_encoder=*/false, RowUse::other);
    if (sft && sft->max_length) target = std::min(*sft->max_length, positions);
    if (!has_prompt) target = length(keys.block_size, target);
  }
  Example row = random_example(spec, 0, spec.encoder || has_prompt ? source : 0, has_loss ? target : 0);
  if (generation != nullptr) limit_generation(row, *generation, spec);
  return row;
}

// Equal prompts would be computed once.
Example distinct(Example row, int64_t index, const ModelSpec& spec) {
  TokenIds& ids = row.source.empty() ? row.inputs : row.source;
  if (!ids.empty()) ids.front() = static_cast<int32_t>(index % spec.vocabulary);
  return row;
}

std::string lengths_of(const Example& row) {
  return fmt::format("rows of {} source and {} target tokens", row.source.size(), row.inputs.size());
}

}  // namespace

std::string assume_training_rows(const Job& job, CheckedJob& checked, int ranks) {
  TrainingSettings& training = checked.engine.training.value();
  training.learning_rate.stated.clear();  // they are checked against the number of steps, which is unknown
  const ModelSpec& spec = checked.weights.model->spec();
  std::optional<GenerationSettings> sampling;
  if (training.grpo) sampling = read_sampling_settings(job, checked.folder, training.grpo->group);
  const Example row = longest_row(job, spec, sampling ? &*sampling : nullptr, !sampling, job.data.max_target_length);
  const int64_t most = job.data.max_train_samples.stated().value_or(Settings::kLargest);
  checked.set_training_data(
      StoredDataset::of(make_up_rows(job, checked.folder, std::min(rows_of_a_step(training, ranks), most),
                                     [&](int64_t index) { return distinct(row, index, spec); })));
  return lengths_of(row);
}

std::string assume_evaluation_rows(const Job& job, CheckedJob& checked, int ranks) {
  constexpr int64_t kUsualRows = 256;  // on each rank
  checked.evaluation.data.has_loss = !checked.evaluation.settings.request.is_prediction;
  const Example row = longest_row(job, checked.weights.model->spec(), checked.evaluation.generation(),
                                  checked.evaluation.data.has_loss, job.data.target_length(/*trains=*/false));
  const IntegerKey& most = row_limit(job.data, checked.evaluation.data.has_loss ? Split::validation : Split::test);
  const int64_t rows = std::min(checked.evaluation.settings.batch_size.value_or(kUsualRows) * ranks,
                                most.stated().value_or(Settings::kLargest));
  for (int64_t index = 0; index < rows; ++index)
    checked.evaluation.data.examples.push_back(distinct(row, index, checked.weights.model->spec()));
  return lengths_of(row);
}

}  // namespace partita
