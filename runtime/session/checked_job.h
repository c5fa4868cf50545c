#pragma once

#include <optional>

#include "runtime/engine/model_weights.h"
#include "runtime/training/recipe.h"

// From a job's keys to its model, settings and rows. Each function may throw InputError, and none uses a collective but
// a team's.
namespace partita {

// What a command or a script adds to the job's keys.
struct JobOptions {
  bool trains = false;
  EvaluationRequest evaluation;
  std::optional<RowSource> training_rows;  // in place of the job's, like the next
  std::vector<RowSource> evaluation_rows;
  bool rows_may_come_later = false;
  bool follows_examples = false;        // transformers' example scripts decide what the job leaves open
  std::vector<RewardFunction> rewards;  // in place of those that the job names
  ReadingTeam* team = nullptr;          // that reads the training rows
};

// All that a job names, read and checked. It is the same on every rank. The folders below this one never see it whole.
struct CheckedJob {
  ModelFolder folder;
  EngineSettings engine;
  ModelWeights weights;
  StoredDataset training_data;  // either may be empty
  EvalSet evaluation;
  std::vector<EvalSet> further_evaluations;  // if there are several validation sets
  Json saved_generation;  // all of a saved folder's generation_config.json; null to copy the model's own
  Json saved_languages;   // the fields that a saved folder's tokenizer_config.json gains, or null

  // Under GRPO.
  EvalSet sampling;  // see sampling_set
  std::vector<RewardFunction> rewards;

  std::optional<std::string> reference_digest;  // once the model is loaded, if it has a reference

  const std::filesystem::path& weights_path() const {
    if (weights.resumed != nullptr) return weights.resumed->folder();
    return folder.adapter && !folder.adapter->is_new() ? folder.adapter->path : folder.path;
  }
  // All that are not empty.
  EvalSets evaluations() const;
  // The same, and `sampling`.
  std::vector<EvalSet*> sets_to_size();
  void set_training_data(StoredDataset data);
  void set_evaluations(std::vector<EvalSet> sets);
  // What its training needs of an engine on `ranks`; nothing if it does not train.
  Capacity training_capacity(int ranks) const;
  // The job must train. It and the arguments must outlive the results.
  RecipeParts recipe_parts(World& world, Policy& policy, std::function<void()> poll = {}) const;
  std::unique_ptr<Recipe> make_recipe(RecipeParts parts) const;
  // Those of this process, as it runs the job under `command`.
  JobFacts facts(JobFacts::Command command) const;
};

// Reads the model's folder and the data, but no weights. It fetches a hub model's weights only once all else has
// passed.
CheckedJob check_job(const Job& job, const JobOptions& options, int ranks);

// The same on every rank, which is collective. The ranks share the reading of the training rows. It throws InputError
// only where the job is refused, so it belongs in a check_together.
CheckedJob check_job_with(World& world, const Job& job, JobOptions options);

// Its steps, for commands that take only some. The first fills in the settings from `checked.folder`, and the others
// need them.
void read_settings(const Job& job, const JobOptions& options, int ranks, CheckedJob& checked);
bool has_evaluation(const Job& job, const JobOptions& options, const CheckedJob& checked);
StoredDataset read_training_rows(const Job& job, const JobOptions& options, const CheckedJob& checked);
// All of generation_config.json for a model that has trained, on conversations or not; null to copy the model's own.
Json generation_after_training(const Job& job, const ModelFolder& folder, bool has_conversations);
// One, unless there are several validation sets. `job` may be a later call's, with keys of its own.
std::vector<EvalSet> read_eval_sets(const Job& job, const JobOptions& options, const CheckedJob& checked);

// For a command that does not say what the job is for: as do_train says, or else as its data suggests.
JobOptions guess_options(const Job& job);

}  // namespace partita
