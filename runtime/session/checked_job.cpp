#include "runtime/session/checked_job.h"

#include <cmath>

#include "io/checkpoint/export.h"
#include "runtime/data/row_order.h"
#include "runtime/job/adapter_config.h"
#include "runtime/job/languages.h"
#include "runtime/report/resuming.h"
#include "runtime/session/origin.h"
#include "runtime/training/dpo/dpo.h"
#include "runtime/training/grpo/grpo.h"
#include "runtime/training/grpo/python_rewards.h"

namespace partita {
namespace {

bool asks_for_evaluation(const Job& job, const TrainingSettings& training) {
  return training.evaluation.kind != Cadence::Kind::never || training.evaluates_on_start || job.general.do_eval.value();
}

// The percentage of the training rows to evaluate on if the job has no others.
std::optional<double> held_out_share(const Job& job, const JobOptions& options, const CheckedJob& checked) {
  if (checked.folder.spec.encoder || options.training_rows || !options.evaluation_rows.empty() ||
      job.data.validation_file) {
    return std::nullopt;
  }
  const NumberKey& share = job.data.validation_split_percentage;
  if (share) return share.value();
  const bool evaluates = !checked.engine.training || asks_for_evaluation(job, *checked.engine.training);
  return options.follows_examples && evaluates ? std::optional(share.by_default()) : std::nullopt;
}

RowSource rows_of(const Job& job, const JobOptions& options, const CheckedJob& checked, Split split) {
  if (split == Split::train && options.training_rows) return *options.training_rows;
  const auto share = split == Split::test ? std::nullopt : held_out_share(job, options, checked);
  return share && names_rows(job.data, Split::train) ? open_rows_holding_out(job, split, *share)
                                                     : open_rows(job, split);
}

std::vector<RowSource> evaluation_rows_of(const Job& job, const JobOptions& options, const CheckedJob& checked) {
  if (!options.evaluation_rows.empty()) return options.evaluation_rows;
  const Split split = options.evaluation.is_prediction ? Split::test : Split::validation;
  if (split == Split::validation && job.data.validation_file) return open_validation_files(job.data);
  return {rows_of(job, options, checked, split)};
}

// As transformers' language-modelling example chooses it.
int64_t default_block_size(const DataKeys& keys, const ModelFolder& folder) {
  const std::filesystem::path path = folder.tokenizer_path / "tokenizer_config.json";
  const Settings config = folder.tokenizer && exists(path) ? Settings(read_json_object(path), path) : Settings();
  const double longest = config.get<double>("model_max_length").value_or(Setting::kNoLimit);
  const int64_t positions = std::min(kUsualRow, most_positions(folder.spec));
  return longest > static_cast<double>(positions) ? std::min(keys.block_size.by_default(), positions)
                                                  : std::llround(std::max(longest, 2.0));
}

RowNeeds row_needs(const Job& job, const JobOptions& options, const ModelFolder& folder, const RowSource& source) {
  RowNeeds needs = needs_of(folder);
  if (options.follows_examples) needs.default_block_size = default_block_size(job.data, folder);
  const RowUse use = source.split == Split::train        ? RowUse::training
                     : source.split == Split::validation ? RowUse::validation
                                                         : RowUse::other;
  needs.takes_weights = !source.split;
  needs.sft = read_sft_settings(job, folder.spec.encoder.has_value(), use);
  if (const int64_t most = most_positions(folder.spec); divides_rows(needs.sft) && job.sft.max_length.value() > most) {
    throw InputError("max_length is {}, but a row of this model may have at most {} tokens; lower it",
                     job.sft.max_length.value(), most);
  }
  return needs;
}

// Pairs, or prompts with `group` completions each.
StoredDataset read_for_recipe(EvalSet& set, const Job& job, const JobOptions& options, const CheckedJob& checked,
                              const RowSource& source, int64_t group, bool trains) {
  const ModelFolder& folder = checked.folder;
  if (!trains) {
    set.settings = read_evaluation_settings(
        job, folder, {.may_generate = false, .metric_prefix = options.evaluation.metric_prefix}, {});
  }
  set.settings.request.may_generate = false;
  if (is_grpo(job.method)) set.settings.generation = read_sampling_settings(job, folder, group);
  RowNeeds needs = row_needs(job, options, folder, source);
  needs.kind = own_kind_of(job.method);
  needs.trains = trains;
  return read_rows(set, job, folder, source, needs, /*model_trains=*/true, trains ? options.team : nullptr);
}

std::vector<RewardFunction> rewards_of(const Job& job, const JobOptions& options) {
  const GrpoKeys& keys = job.grpo;
  std::vector<RewardFunction> functions = options.rewards.empty() ? load_rewards(keys.reward_funcs) : options.rewards;
  if (keys.reward_weights && keys.reward_weights.value().size() != functions.size()) {
    keys.reward_weights.refuse(
        fmt::format("it must have one number for each reward function, of which there are {}", functions.size()));
  }
  return functions;
}

void take_adapter_of(const ShardedCheckpoint& resumed, const Job& job, ModelFolder& folder) {
  if (resumed.manifest().base_checksum) {
    folder.adapter = open_adapter(resumed.folder(), resumed.folder());
  } else if (folder.adapter || requested_adapter(job.adapter)) {
    throw InputError(
        "{} holds a whole model, but the job trains an adapter; to start one on it, give it as model_name_or_path",
        resumed.folder().string());
  }
}

Json generation_of_saved_model(const Job& job, const ModelFolder& folder, const TokenIds& taught_ends) {
  const Settings stored = folder.generation_config(job.model);
  return generation_to_save(job, stored, folder.config, taught_ends,
                            Languages(job.data, folder.tokenizer.get()).generation_fields(job.generation, stored));
}

}  // namespace

EvalSets CheckedJob::evaluations() const {
  EvalSets sets;
  if (!evaluation.empty()) sets.push_back(&evaluation);
  for (const EvalSet& set : further_evaluations) sets.push_back(&set);
  return sets;
}

std::vector<EvalSet*> CheckedJob::sets_to_size() {
  std::vector<EvalSet*> sets;
  if (!sampling.empty()) sets.push_back(&sampling);
  if (!evaluation.empty()) sets.push_back(&evaluation);
  for (EvalSet& set : further_evaluations) sets.push_back(&set);
  return sets;
}

void CheckedJob::set_training_data(StoredDataset data) {
  training_data = std::move(data);
  if (const auto& grpo = engine.training.value().grpo) sampling = sampling_set(training_data, grpo->prompts());
}

void CheckedJob::set_evaluations(std::vector<EvalSet> sets) {
  evaluation = std::move(sets.front());
  sets.erase(sets.begin());
  further_evaluations = std::move(sets);
}

Capacity CheckedJob::training_capacity(int ranks) const {
  if (!engine.training) return {};
  const Shapes examples = training_data.examples.shapes();
  if (!examples.empty())
    engine.training->learning_rate.check(RowOrder(examples, *engine.training, ranks).total_steps());
  const bool has_encoder = folder.spec.encoder.has_value();
  Capacity capacity = partita::training_capacity(training_data.kind, examples, *engine.training, has_encoder);
  for (const EvalSet* set : evaluations()) {
    if (set->data.kind == DataKind::plain) continue;
    const Capacity scoring =
        partita::training_capacity(set->data.kind, shapes_of(set->data.examples), *engine.training, has_encoder);
    capacity = covering(capacity, {.passes = scoring.passes, .inference = scoring.inference});
  }
  return capacity;
}

RecipeParts CheckedJob::recipe_parts(World& world, Policy& policy, std::function<void()> poll) const {
  return {world, policy, folder.spec, engine.training.value(), training_data, std::move(poll)};
}

std::unique_ptr<Recipe> CheckedJob::make_recipe(RecipeParts parts) const {
  if (parts.settings.dpo) return std::make_unique<Dpo>(std::move(parts), evaluations());
  if (parts.settings.grpo) return std::make_unique<Grpo>(std::move(parts), sampling, folder.tokenizer.get(), rewards);
  return std::make_unique<Supervised>(std::move(parts), engine.loss);
}

JobFacts CheckedJob::facts(JobFacts::Command command) const {
  JobFacts facts{.command = command,
                 .opens_model = !folder.path.empty(),
                 .has_encoder = folder.spec.encoder.has_value(),
                 .has_adapter = folder.adapter.has_value(),
                 .has_language_codes = folder.has_language_codes()};
  add_starter(facts);
  facts.add(engine);
  training_data.add_to(facts);
  if (training_data.sampling) facts.add(*training_data.sampling);
  for (const EvalSet* set : evaluations()) set->add_to(facts);
  return facts;
}

CheckedJob check_job(const Job& job, const JobOptions& options, int ranks) {
  std::unique_ptr<ShardedCheckpoint> resumed = options.trains ? checkpoint_to_resume(job) : nullptr;
  const std::string name =
      resumed && !job.model.model_name_or_path ? resumed->folder().string() : job.model.model_name_or_path.value();
  CheckedJob checked{open_model_folder(name, job.model)};
  ModelFolder& folder = checked.folder;
  folder.load_tokenizer(job.model);
  std::optional<ModelFolder::Adapter> first_adapter;
  if (job.model.model_name_or_path) first_adapter = folder.adapter;
  if (resumed) take_adapter_of(*resumed, job, folder);
  if (options.trains || options.rows_may_come_later) folder.choose_adapter(job.adapter);
  if (options.trains && folder.adapter) require_base_spared(folder.path, job.output.output_dir.value());
  read_settings(job, options, ranks, checked);
  if (options.trains && is_grpo(job.method)) checked.rewards = rewards_of(job, options);
  if (options.trains && (options.training_rows || names_rows(job.data, Split::train) || !options.rows_may_come_later)) {
    checked.set_training_data(read_training_rows(job, options, checked));
  }
  if (options.trains || options.rows_may_come_later) {
    folder.keep_generation_config(job.model);
    checked.saved_generation = options.trains
                                   ? generation_after_training(job, folder, checked.training_data.has_conversations)
                                   : generation_of_saved_model(job, folder, {});
    checked.saved_languages = Languages(job.data, folder.tokenizer.get()).tokenizer_fields();
  }
  if (has_evaluation(job, options, checked)) checked.set_evaluations(read_eval_sets(job, options, checked));
  checked.weights = open_weights(folder, job, options.trains, std::move(resumed));
  if (options.trains && checked.engine.training.value().needs_reference())
    open_reference(folder, job, first_adapter, checked.weights);
  return checked;
}

CheckedJob check_job_with(World& world, const Job& job, JobOptions options) {
  ReadingTeam team(world);
  options.team = &team;
  try {
    CheckedJob checked = check_job(job, options, world.placement().size);
    team.leave();
    return checked;
  } catch (const InputError&) {
    team.leave();
    throw;
  }
}

void read_settings(const Job& job, const JobOptions& options, int ranks, CheckedJob& checked) {
  const ModelFolder& folder = checked.folder;
  if (options.trains && folder.spec.untrainable) throw InputError("{}", *folder.spec.untrainable);
  checked.engine = read_engine_settings(job, folder.spec.hidden, options.trains ? std::optional(ranks) : std::nullopt,
                                        folder.config);
  if (options.trains && checked.engine.training.value().router_loss_weight > 0 && !folder.spec.router_loss_weight)
    job.training.router_aux_loss_coef.refuse("the model has no experts");
  if (std::optional<TrainingSettings>& training = checked.engine.training; training && training->needs_reference()) {
    // An adapter's copy is small.
    training->holds_reference =
        folder.adapter || requested_adapter(job.adapter) || !training->dpo || !training->dpo->precomputes_reference;
  }
  // Refused here too, since a script or a plan may have no rows to read.
  if (options.trains) read_sft_settings(job, folder.spec.encoder.has_value(), RowUse::training);
  if (options.trains && !has_evaluation(job, options, checked)) return;
  checked.evaluation.settings = read_evaluation_settings(job, folder, options.evaluation, checked.engine.loss);
}

bool has_evaluation(const Job& job, const JobOptions& options, const CheckedJob& checked) {
  if (!options.evaluation_rows.empty()) return true;
  const bool has_file = static_cast<bool>(job.data.validation_file);
  if (!checked.engine.training) return has_file || !options.rows_may_come_later;
  if (!asks_for_evaluation(job, *checked.engine.training)) {
    return has_file && !job.general.do_eval && !options.follows_examples;
  }
  if (names_rows(job.data, Split::validation) || held_out_share(job, options, checked)) return true;
  throw InputError("eval_strategy, eval_on_start or do_eval asks for evaluation, but there is no {}",
                   options.rows_may_come_later ? "eval_dataset or validation_file" : "validation_file");
}

StoredDataset read_training_rows(const Job& job, const JobOptions& options, const CheckedJob& checked) {
  const RowSource source = rows_of(job, options, checked, Split::train);
  if (!is_supervised(job.method) && (source.split || !holds_token_weights(source))) {
    EvalSet set;
    return read_for_recipe(set, job, options, checked, source, job.grpo.num_generations.value(), /*trains=*/true);
  }
  RowNeeds needs = row_needs(job, options, checked.folder, source);
  needs.trains = true;
  return load_dataset(job.data, source, needs, options.team);
}

Json generation_after_training(const Job& job, const ModelFolder& folder, bool has_conversations) {
  TokenIds ends;
  for (const auto end : {has_conversations ? folder.turn_end() : std::nullopt, folder.end_token()}) {
    if (end) ends.push_back(*end);
  }
  return generation_of_saved_model(job, folder, ends);
}

std::vector<EvalSet> read_eval_sets(const Job& job, const JobOptions& options, const CheckedJob& checked) {
  const ModelFolder& folder = checked.folder;
  const EvalSet blank{read_evaluation_settings(job, folder, options.evaluation, checked.engine.loss)};
  std::vector<EvalSet> sets;
  for (const RowSource& source : evaluation_rows_of(job, options, checked)) {
    if (!is_supervised(job.method) && source.split == Split::validation) {
      const int64_t group = job.grpo.num_generations_eval.stated().value_or(job.grpo.num_generations.value());
      read_for_recipe(sets.emplace_back(), job, options, checked, source, group, /*trains=*/false);
      continue;
    }
    read_rows(sets.emplace_back(blank), job, folder, source, row_needs(job, options, folder, source),
              checked.engine.training.has_value());
  }
  return sets;
}

JobOptions guess_options(const Job& job) {
  if (job.method.has_trls_defaults) return {.trains = true};
  const bool evaluates = static_cast<bool>(job.data.validation_file);
  const bool generates = !evaluates && (job.data.test_file || job.data.prompt);
  const bool trains = job.general.do_train.stated().value_or(!evaluates && !generates && job.data.train_file);
  return {.trains = trains, .evaluation = {.is_prediction = generates && !trains}};
}

}  // namespace partita
