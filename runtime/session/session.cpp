#include "runtime/session/session.h"

#include "comm/agreement.h"
#include "comm/rank_log.h"
#include "runtime/report/folder_contents.h"
#include "runtime/report/folders.h"
#include "runtime/report/resuming.h"
#include "runtime/report/run_report.h"
#include "runtime/session/job_description.h"
#include "runtime/session/resolved_keys.h"
#include "runtime/session/same_job.h"
#include "text/tokenizer/decoding_stream.h"

namespace partita {
namespace {

CheckedJob check_on_every_rank(World& world, const Job& job, const JobOptions& options, const UserFunctions& user) {
  return read_together(world, [&] {
    CheckedJob checked = check_job_with(world, job, options);
    const auto& training = checked.engine.training;
    if (training && training->best && !checked.evaluation.empty() && !user.compute_metrics &&
        is_supervised(job.method)) {
      check_best_metric(checked.evaluations(), checked.folder, training->best->metric);
    }
    return checked;
  });
}

std::string describe_evaluation(const Json& line) {
  std::string text = fmt::format("step {}:", line["step"].dump());
  for (const auto& item : line.items()) {
    if (item.key().starts_with("eval_") && item.value().is_number_float()) {
      text += fmt::format(" {} {:.4g}", item.key(), item.value().get<double>());
    }
  }
  return text;
}

}  // namespace

Session::Session(World& world, const Job& job, std::optional<int> gpu, const JobOptions& options, UserFunctions user,
                 const LoadedModel* replaced)
    : world_(world),
      job_(job),
      user_(std::move(user)),
      checked_(check_on_every_rank(world, job, options, user_)),
      model_(load_model(world, job, gpu, checked_, replaced)),
      recipe_(checked_.engine.training ? checked_.make_recipe(checked_.recipe_parts(world, *model_, user_.poll))
                                       : nullptr),
      output_(read_together(world, [&] { return RunOutput(world, job); })),
      notices_(world),
      unfinished_(world, checked_),
      disables_progress_(read_together(world, [&] { return job.output.disable_tqdm.stated(); })) {
  check_together(world, [&] {
    if (world.is_root() && checked_.engine.training) identity_.emplace(checked_, world.placement().size);
  });
}

OutputJob Session::describe(const std::string& command) const {
  return read_together(world_, [&] {
    OutputJob described = describe_job(command, job_, checked_, *model_, world_.placement().size);
    described.overwrites = job_.output.overwrite_output_dir.value();
    return described;
  });
}

void Session::open_output(const std::filesystem::path& folder) {
  folder_.emplace(world_, folder,
                  describe(checked_.evaluation.settings.request.is_prediction ? "generate" : "evaluate"));
  folder_->open();
}

void Session::open_logs(const std::optional<std::filesystem::path>& folder) {
  if (folder) output_.start_events(*folder);
  open_rank_logs(world_, job_.ranks, folder);
}

void Session::start_trackers() {
  output_.start_trackers([&] { return resolved_keys(job_, checked_, world_.placement()); });
}

void Session::refresh_page() {
  const Moment now = moment();
  output_.refresh_page(
      folder_.value(), *model_->existing_engine(), model_->plans(),
      fmt::format("step {}{}", now.steps, now.total_steps > 0 ? fmt::format(" of {}", now.total_steps) : ""));
}

void Session::begin_results() {
  if (folder_ && !results_folder_) open_logs(results_folder_ = begin_results_in(world_, *folder_));
}

OutputFolder& Session::begin_training() {
  if (!folder_) open_output(read_together(world_, [&] { return job_.output.output_dir.value(); }));
  OutputFolder& folder = folder_.value();
  if (folder.trains()) return folder;
  require_shared_folder(world_, folder.path());
  std::optional<Resumption> resumption;
  if (const ShardedCheckpoint* resumed = checked_.weights.resumed) {
    resumption.emplace(Resumption{*resumed, resumes_latest(job_.checkpoints)});
    if (identity_) resumption->differences = identity_->differences;
  }
  const std::vector<Json> kept = folder.begin_training(resumption);
  output_.start_log(folder.path() / kLogFile, kept);
  open_logs(results_folder_ = folder.path());
  start_trackers();
  if (!resumption) return folder;
  notices_.add(fmt::format("resuming from {}", resumption->checkpoint.folder().string()));
  for (const std::string& each : resumption->differences)
    notices_.add(each + ", so the steps may differ from an unbroken run's");
  return folder;
}

std::vector<EvalSet> Session::read_rows(const Job& job, const JobOptions& options) {
  std::vector<EvalSet> sets = read_together(world_, [&] { return read_eval_sets(job, options, checked_); });
  for (EvalSet& set : sets) {
    require_same_rows(world_, set.data);
    model_->cut(set);
  }
  return sets;
}

void Session::reserve(const EvalSet& set) {
  model_->reserve(set);
  notices_.add(set.batch_notice);
  notices_.add_all(model_->plan()->notices);
}

Outcome Session::evaluate(const EvalSets& sets, const EvaluationOptions& options) {
  for (const EvalSet* set : sets) reserve(*set);
  begin_results();
  Outcome outcome;
  for (const EvalSet* set : sets) outcome.append(measure(*set, options));
  keep_evaluation(sets, outcome);
  options.is_logged ? announce_evaluation(outcome.metrics) : notify(TrainerEvent::Kind::predict, outcome.metrics);
  return outcome;
}

Outcome Session::measure(const EvalSet& set, const EvaluationOptions& options) {
  if (set.data.kind != DataKind::plain) return measure_with_recipe(set);
  const int64_t rows = std::ssize(set.data.examples);
  RowJournal* const journal = open_journal(set, options);
  std::optional<ProgressBar> progress;
  if (!training_.progress && shows_progress(options.shows_progress)) {
    progress.emplace(set.settings.request.is_prediction ? "generating" : "evaluating", rows);
  }
  Measurement measurement = start_measuring(set, {options.steering, options.wants_arrays, journal});
  while (!measurement.is_done()) {
    const int64_t done = measurement.run_round();
    log_progress(fmt::format("{} of {} rows", done, rows));
    if (progress) progress->show(done);
  }
  return std::move(measurement).finish();
}

// Neither a user's functions nor weights that are only in memory could be told from others.
RowJournal* Session::open_journal(const EvalSet& set, const EvaluationOptions& options) {
  const bool is_only_in_memory = training_.loop != nullptr && !training_.checkpoint_of_weights;
  if (options.job == nullptr || !results_folder_ || is_steered(options.steering) || is_only_in_memory) return nullptr;
  RowJournal* journal =
      unfinished_.open(*results_folder_, *options.job, checked_.folder, set, *model_, training_.checkpoint_of_weights);
  if (journal != nullptr && !journal->finished().empty()) {
    notices_.add(fmt::format("resuming: {} of {} rows were finished before", journal->finished().size(),
                             set.data.examples.size()));
  }
  return journal;
}

void Session::require_streaming(const EvalSet& set) const {
  const SearchRules& rules = set.settings.generation.value().rules;
  if (!checked_.folder.tokenizer) throw Refusal("streaming needs a tokenizer; name one with tokenizer_name");
  if (rules.width > 1 || rules.strategy != Strategy::single)
    throw Refusal(
        "streaming needs one greedy or sampled answer for each row; set num_beams and num_return_sequences to 1");
}

Evaluation Session::run_quietly(const EvalSet& set, const Steering& steering, const Streamer& streamer) {
  GenerationCallbacks callbacks{steering, user_.poll};
  std::map<int64_t, DecodingStream> streams;
  if (streamer) {
    require_streaming(set);
    callbacks.on_token = [&](int64_t row, int32_t token, bool is_last) {
      const std::string text = streams.try_emplace(row, *checked_.folder.tokenizer).first->second.add(token, is_last);
      if (is_last) streams.erase(row);
      if (!text.empty()) streamer(row, text);
    };
  }
  reserve(set);
  const BackendUse use(model_->backend());
  return model_->evaluate(set, {callbacks});
}

Outcome Session::measure_with_recipe(const EvalSet& set) {
  const BackendUse use(model_->backend());
  const Stopwatch stopwatch;
  RecipeEvaluation found = recipe_->evaluate(set, moment());
  found.generated.rows.resize(set.data.examples.size());
  const double seconds = found.generated.seconds = stopwatch.seconds();
  const int64_t samples = count_packs(shapes_of(set.data.examples));
  found.metrics.update(
      Json{{"samples", samples}, {"runtime", seconds}, {"samples_per_second", static_cast<double>(samples) / seconds}});

  Outcome outcome{.metrics = Json::object(), .work = report_work(set, found.generated)};
  for (const auto& [name, value] : found.metrics.items())
    outcome.metrics[set.settings.metric_prefix + "_" + name] = value;
  outcome.metrics = world_.broadcast(std::move(outcome.metrics));
  if (!world_.is_root()) return outcome;
  outcome.predictions = list_predictions(set, checked_.folder, found.generated);
  auto reward = found.rewards.begin();
  for (Json& row : outcome.predictions) {
    row["reward"] = *reward;
    if (!row.contains("sequences")) ++reward;
    for (size_t i = 0; row.contains("sequences") && i < row["sequences"].size(); ++i)
      row["sequences"][i]["reward"] = *reward++;
  }
  return outcome;
}

Measurement Session::start_measuring(const EvalSet& set, const MeasurementOptions& options) {
  return {world_, *model_, checked_.folder, set, user_, options};
}

void Session::keep_evaluation(const EvalSets& sets, Outcome& outcome) {
  const ShardedCheckpoint* resumed = checked_.weights.resumed;
  const int64_t earlier_tokens = resumed != nullptr ? resumed->progress().value("num_tokens", int64_t{0}) : 0;
  for (const EvalSet* set : sets) {
    if (!set->settings.measures_tokens || (!set->data.has_loss && set->data.kind == DataKind::plain)) continue;
    outcome.metrics[set->settings.metric_prefix + "_num_tokens"] =
        training_.loop != nullptr ? training_.loop->row_tokens() : earlier_tokens;
  }
  output_.keep_evaluation(sets.front()->settings, outcome.metrics, std::move(outcome.predictions),
                          std::move(outcome.scores), std::move(outcome.hardest_rows), std::move(outcome.work));
}

bool Session::learn_turn_end() {
  Json settings = read_together(
      world_, [&] { return generation_after_training(job_, checked_.folder, /*has_conversations=*/true); });
  return std::exchange(checked_.saved_generation, settings) != settings;
}

void Session::announce_evaluation(const Json& metrics) {
  const TrainerEvent now = event_of(TrainerEvent::Kind::log, {});
  Json line{{"step", now.step}, {"epoch", now.epoch}};
  line.update(metrics);
  start_trackers();
  output_.log(line);
  if (training_.progress) training_.progress->interject(describe_evaluation(line));
  notify(TrainerEvent::Kind::log, line);
  notify(TrainerEvent::Kind::evaluate, metrics);
}

void Session::notify(TrainerEvent::Kind kind, const Json& values) {
  if (!user_.callback) return;
  user_.callback(event_of(kind, values), training_.control);
  require_no_call(world_);
}

void Session::log(const Json& values) {
  Json line{{"step", event_of(TrainerEvent::Kind::log, {}).step}};
  line.update(values);
  start_trackers();
  output_.log(line);
  if (user_.callback) user_.callback(event_of(TrainerEvent::Kind::log, line), training_.control);
}

Moment Session::moment() const {
  if (training_.loop != nullptr) return training_.loop->moment();
  const ShardedCheckpoint* resumed = checked_.weights.resumed;
  return {resumed != nullptr ? resumed->progress().at("step").get<int64_t>() : 0};
}

TrainerEvent Session::event_of(TrainerEvent::Kind kind, const Json& values) const {
  const Moment now = moment();
  return {kind,
          now.steps,
          now.total_steps,
          now.epochs,
          training_.loop != nullptr ? training_.loop->best_metric() : std::nullopt,
          values};
}

Json Session::report() const {
  const Engine* engine = model_->existing_engine();
  return engine != nullptr ? output_.report(*engine, model_->plans()) : Json();
}

void Session::write_results() {
  // metrics.json marks a finished job, so an evaluation that a callback makes waits for the end of training.
  if (!folder_ || training_.is_running) return;
  const BackendUse use(model_->backend());
  FileContents files = output_.files(*model_->existing_engine(), model_->plans(), folder_->settings());
  if (world_.is_root()) folder_->write_results(std::move(files));
  unfinished_.discard();
}

}  // namespace partita
