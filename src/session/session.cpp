#include "session/session.h"

#include "comm/rank_log.h"
#include "core/host_limits.h"
#include "runtime/arrays.h"
#include "runtime/job/model_weights.h"
#include "runtime/output/folder_contents.h"
#include "runtime/results.h"
#include "session/agreement.h"
#include "session/folders.h"
#include "session/job_description.h"
#include "session/same_job.h"

namespace partita {
namespace {

using EventKind = TrainerEvent::Kind;

template <typename Read>
auto read_together(World& world, Read read) {
  std::optional<decltype(read())> result;
  check_together(world, [&] { result.emplace(read()); });
  return std::move(result).value();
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

Session::Session(World& world, const LayeredSettings& job, std::optional<int> gpu, Purpose purpose,
                 const TaskInputs& inputs, SessionHooks hooks, const ResidentModel* replaced)
    : world_(world),
      job_(job),
      hooks_(std::move(hooks)),
      model_(world, job, gpu,
             read_together(world,
                           [&] {
                             Task task = load_task(job, purpose, world.placement().size, inputs);
                             if (task.engine.training && !hooks_.compute_metrics) check_best_metric(task);
                             return task;
                           }),
             replaced),
      output_(read_together(world, [&] { return RunOutput(world, job); })),
      notices_(world),
      unfinished_(world, model_.task()),
      disables_progress_(read_together(world, [&] { return job["disable_tqdm"].flag(); })) {
  check_together(world, [&] {
    if (world.is_root() && model_.task().engine.training) identity_.emplace(model_.task(), world.placement().size);
  });
}

OutputJob Session::describe(const std::string& command) const {
  return read_together(world_, [&] {
    OutputJob described = describe_job(command, job_, model_, world_.placement().size);
    described.overwrites = job_["overwrite_output_dir"].flag().value_or(false);
    if (!model_.task().engine.training) job_.mark_unread("overwrite_output_dir");
    return described;
  });
}

void Session::open_output(const std::filesystem::path& folder) {
  folder_.emplace(world_, folder, describe(model_.task().purpose == Purpose::generate ? "generate" : "evaluate"));
  folder_->open();
}

void Session::open_logs(const std::optional<std::filesystem::path>& folder) {
  if (folder) output_.start_events(*folder);
  open_rank_logs(world_, job_, folder);
}

void Session::begin_results() {
  if (folder_ && !results_folder_) open_logs(results_folder_ = begin_results_in(world_, *folder_));
}

void Session::begin_training() {
  if (!folder_) open_output(read_together(world_, [&] { return output_folder(job_); }));
  OutputFolder& folder = folder_.value();
  if (folder.trains()) return;
  require_shared_folder(world_, folder.path());
  std::optional<Resumption> resumption;
  if (const ShardedCheckpoint* resumed = model_.task().resumed) {
    resumption.emplace(Resumption{*resumed, resumes_latest(job_)});
    if (identity_) resumption->differences = identity_->differences;
  }
  const std::vector<Json> kept = folder.begin_training(resumption);
  output_.start_log(folder.path() / kLogFile, kept);
  open_logs(results_folder_ = folder.path());
  if (!resumption) return;
  notices_.add(fmt::format("resuming from {}", resumption->checkpoint.folder().string()));
  for (const std::string& each : resumption->differences)
    notices_.add(each + ", so the steps may differ from an unbroken run's");
}

Outcome Session::evaluate(const std::shared_ptr<Assignment>& assignment, const EvaluationOptions& options) {
  const Task& task = assignment->task;
  const int64_t rows = std::ssize(task.dataset.examples);
  begin_results();
  RowJournal* const journal = open_journal(*assignment, options);
  std::optional<ProgressBar> progress;
  if (world_.is_root() && !training_progress_ && !disables_progress_.value_or(!options.shows_progress)) {
    progress.emplace(task.purpose == Purpose::generate ? "generating" : "evaluating", rows);
  }
  const auto on_progress = [&](int64_t done) {
    log_progress(fmt::format("{} of {} rows", done, rows));
    if (progress) progress->show(done);
  };
  Outcome outcome = measure(assignment, {on_progress, hooks_.poll, options.steering, hooks_.preprocess_logits, journal},
                            options.wants_arrays);
  options.is_prediction ? notify(EventKind::predict, outcome.metrics) : announce_evaluation(outcome.metrics);
  return outcome;
}

// Neither a user's functions nor weights that are only in memory could be told from others.
RowJournal* Session::open_journal(const Assignment& assignment, const EvaluationOptions& options) {
  const std::optional<std::filesystem::path> checkpoint = run_ ? run_->checkpoint_of_weights() : std::nullopt;
  const bool is_steered = options.steering.logits_processor || options.steering.stopping_criterion;
  const auto& folder = results_folder_;
  if (options.job == nullptr || !folder || is_steered || (run_ && !checkpoint)) return nullptr;
  RowJournal* journal = unfinished_.open(*folder, *options.job, assignment, *model_.backend().device, checkpoint);
  if (journal != nullptr && !journal->finished().empty()) {
    size_t rows = 0;
    for (const auto& batch : journal->finished()) rows += batch.second.size();
    notices_.add(
        fmt::format("resuming: {} of {} rows were finished before", rows, assignment.task.dataset.examples.size()));
  }
  return journal;
}

Evaluation Session::run_quietly(const std::shared_ptr<Assignment>& assignment, const Steering& steering) {
  const BackendUse use(model_.backend());
  return model_.evaluate(assignment, {.poll = hooks_.poll, .steering = steering});
}

Outcome Session::measure(const std::shared_ptr<Assignment>& assignment, EvaluationHooks hooks, bool wants_arrays) {
  const BackendUse use(model_.backend());
  const Task& task = assignment->task;
  const bool scores = hooks_.compute_metrics && task.dataset.has_loss && (task.generation || task.keeps_logits);
  Json user_metrics = Json::object();
  if (scores && task.batch_eval_metrics && task.keeps_logits && !wants_arrays) {
    hooks.take_logits = [&](const EvalPrediction& arrays) { user_metrics = compute_user_metrics(task, arrays); };
  }
  Evaluation evaluation = model_.evaluate(assignment, hooks);
  Json predictions = world_.is_root() ? list_predictions(task, evaluation) : Json();
  Outcome outcome{world_.is_root() ? compute_metrics(task, evaluation, predictions) : Json::object()};
  const bool scores_at_once = scores && !hooks.take_logits;
  if (scores_at_once || wants_arrays) outcome.arrays = lay_out(task, evaluation);
  if (scores_at_once) {
    if (task.batch_eval_metrics) outcome.arrays.compute_result = true;
    user_metrics = compute_user_metrics(task, outcome.arrays);
  }
  outcome.metrics.update(user_metrics);
  outcome.metrics = from_root(world_, outcome.metrics);
  output_.keep_evaluation(task, outcome.metrics, std::move(predictions), report_work(task, evaluation));
  return outcome;
}

Json Session::compute_user_metrics(const Task& task, const EvalPrediction& arrays) const {
  const Json own = hooks_.compute_metrics(arrays);
  require_no_call(world_);
  Json metrics = Json::object();
  if (arrays.compute_result == false) return metrics;
  if (!own.is_object()) throw Error("compute_metrics must return names with their values, not {}", quote(own));
  const std::string prefix = task.metric_prefix + "_";
  for (const auto& item : own.items())
    metrics[(item.key().starts_with(prefix) ? "" : prefix) + item.key()] = item.value();
  return metrics;
}

void Session::announce_evaluation(const Json& metrics) {
  const TrainerEvent now = event_of(EventKind::log, {});
  Json line{{"step", now.step}, {"epoch", now.epoch}};
  line.update(metrics);
  output_.log(line);
  if (training_progress_) training_progress_->interject(describe_evaluation(line));
  notify(EventKind::log, line);
  notify(EventKind::evaluate, metrics);
}

TrainingRun& Session::training_run() {
  if (run_) return *run_;
  begin_training();
  Learner& learner = model_.learner();
  const Task& task = model_.task();
  const TrainingRun::Hooks hooks{
      .evaluate = [this](int64_t step, const auto& between) { return evaluate_in_training(step, between); },
      .log =
          [this](const Json& line) {
            output_.log(line);
            notify(EventKind::log, line);
          },
      .notify =
          [this](EventKind kind, const Json& values) {
            if (kind == EventKind::step_end) show_step(values);
            notify(kind, values);
          },
      .note = [this](const std::string& text) { notices_.add(text); },
      .is_preempted = [this] { return hooks_.is_preempted && hooks_.is_preempted(); }};
  return run_.emplace(world_, learner, task, state_to_save(), identity_ ? identity_->saved : Json(), folder_.value(),
                      hooks, control_);
}

SavedState Session::state_to_save() const {
  const Learner* learner = model_.existing_learner();
  if (learner == nullptr) return unchanged_state(model_.task(), world_);
  const Layout& layout = model_.engine()->store().layout();
  SavedState state = state_of(*learner, layout);
  if (layout.offload.optimizer != Tier::device) return state;  // it was offloaded for want of room
  // The plan counts memory that has not been touched yet. Half of what is free is left to other programs.
  state.spare_bytes = [this] {
    return std::min({spare_host_bytes(model_.engine()->plan(), model_.backend().memory.value()),
                     main_memory().free / world_.placement().local_size / 2, spare_address_space() / 2});
  };
  return state;
}

bool Session::train(bool evaluates_at_end) {
  if (model_.task().training_data.examples.empty()) {
    throw Refusal("there is nothing to train on; pass train_dataset or train_file, or give step() its rows");
  }
  const BackendUse use(model_.backend());
  TrainingRun& run = training_run();
  const Learner& learner = model_.learner();
  if (world_.is_root() && !disables_progress_.value_or(false) && learner.steps() < learner.total_steps()) {
    training_progress_.emplace("training", learner.total_steps(), "steps", learner.steps());
  }
  const auto end = [](Session* session) {
    if (session->training_progress_) session->training_progress_->interject("");
    session->training_progress_.reset();
    session->is_training_ = false;
  };
  std::unique_ptr<Session, decltype(end)> training(this);
  is_training_ = true;
  if (!run.run(evaluates_at_end && !model_.task().dataset.examples.empty())) return false;
  training.reset();

  keep_training();
  if (const TrainingTotals& totals = learner.totals(); totals.skipped_steps > 0) {
    notices_.add(fmt::format("{} of {} steps were skipped, since their gradients overflowed fp16{}",
                             totals.skipped_steps, totals.steps,
                             totals.skipped_steps == totals.steps ? "; use bf16, or a lower loss scale" : ""));
  }
  return true;
}

Json Session::evaluate_in_training(int64_t step, const std::function<void()>& between_batches) {
  if (model_.task().dataset.examples.empty()) {
    throw Refusal("a callback asks for evaluation, but there is no eval_dataset or validation_file");
  }
  const EvaluationHooks hooks{[&](int64_t) { between_batches(); }, hooks_.poll, {}, hooks_.preprocess_logits};
  Json metrics = measure(model_.own(), hooks, /*wants_arrays=*/false).metrics;
  // An earlier step's weights, loaded as the best, have had their line.
  if (step == model_.existing_learner()->steps()) announce_evaluation(metrics);
  return metrics;
}

void Session::show_step(const Json& values) {
  if (hooks_.poll) hooks_.poll();
  const Learner& learner = *model_.existing_learner();
  log_progress(fmt::format("step {} of {}, in {:.3f} s", learner.steps(), learner.total_steps(),
                           values["seconds"].get<double>()));
  if (!training_progress_) return;
  training_progress_->show(learner.steps(), fmt::format("loss {:.4f}, {:.0f} tokens/s", values["loss"].get<double>(),
                                                        learner.totals().tokens_per_second()));
}

Json Session::step(const std::optional<RowSource>& rows, std::optional<double> learning_rate) {
  const Task& task = model_.task();
  const TrainingSettings& settings = task.engine.training.value();
  if (!rows && task.training_data.examples.empty()) throw Refusal("step() needs rows, since there is no train_dataset");
  if (!learning_rate && !settings.max_steps && task.training_data.examples.empty() &&
      settings.learning_rate.needs_total_steps()) {
    throw Refusal(
        "the learning rate's schedule needs the number of steps; set max_steps, or lr_scheduler_type to constant, or "
        "give step() a learning_rate");
  }
  const Dataset data = rows ? read_together(world_, [&] { return load_training_rows(task, job_, *rows); }) : Dataset();
  require_same_rows(world_, data);
  for (const std::string& remark : data.remarks) notices_.add(remark);
  if (data.cut_sources + data.cut_targets > 0) notices_.add("some rows of a step are cut to the greatest lengths");

  const BackendUse use(model_.backend());
  TrainingRun& run = training_run();
  Learner& learner = model_.learner(rows ? limits_of_training(data.examples, settings.micro_batch) : BatchLimits());
  const double rate = learning_rate.value_or(learner.scheduled_rate(learner.total_steps()));
  Json line = run.record(rows ? learner.step(data.examples, rate) : learner.step(rate));
  keep_training();
  return line;
}

std::filesystem::path Session::save_checkpoint() {
  const BackendUse use(model_.backend());
  training_run().save_checkpoint();
  return latest_checkpoint();
}

void Session::save_model(const std::optional<std::filesystem::path>& folder) {
  const BackendUse use(model_.backend());
  finish_saving();
  const Task& task = model_.task();
  std::error_code ignored;
  const bool trains = folder_ && folder_->trains();
  const bool is_own =
      !folder || world_.maximum(trains && std::filesystem::equivalent(*folder, folder_->path(), ignored) ? 1 : 0) == 1;
  std::optional<OutputFolder> other;
  if (is_own) {
    begin_training();
  } else {
    other.emplace(world_, *folder, describe("save_model"));
    other->open();
    require_shared_folder(world_, *folder);
    other->begin_export(trains ? std::optional(folder_->history()) : std::nullopt,
                        task.resumed != nullptr ? task.resumed->folder() : task.folder);
  }
  std::optional<CheckpointSaver> saver;
  check_together(world_, [&] {
    saver.emplace(world_, other ? *other : folder_.value(), files_of(task), state_to_save(), std::nullopt);
  });
  saver.value().export_to_output(std::nullopt);
}

void Session::finish_saving() {
  if (run_) run_->finish_saving();
}

void Session::log(const Json& values) {
  Json line{{"step", event_of(EventKind::log, {}).step}};
  line.update(values);
  output_.log(line);
  if (hooks_.callback) hooks_.callback(event_of(EventKind::log, line), control_);
}

void Session::write_results() {
  // metrics.json marks a finished job, so an evaluation that a callback makes waits for the end of training.
  if (!folder_ || is_training_) return;
  const BackendUse use(model_.backend());
  FileContents files = output_.files(*model_.engine());
  if (world_.is_root()) folder_->write_results(std::move(files));
  unfinished_.discard();
}

Json Session::training_metrics() const {
  const Learner& learner = *model_.existing_learner();
  const TrainingTotals& totals = learner.totals();
  Json metrics{{"step", learner.steps()},
               {"epoch", learner.epochs()},
               {"train_samples", model_.task().training_data.examples.size()}};
  if (totals.steps > 0) {
    metrics["train_loss"] = totals.loss / static_cast<double>(totals.steps);
    metrics["train_runtime"] = totals.seconds;
    metrics["train_samples_per_second"] = static_cast<double>(totals.rows) / totals.seconds;
  }
  if (const auto best = run_.value().best_folder()) metrics["best_model_checkpoint"] = best->string();
  return from_root(world_, metrics);
}

void Session::keep_training() {
  output_.keep_training(training_metrics(), report_work(model_.task(), model_.existing_learner()->totals()));
}

TrainerEvent Session::event_of(EventKind kind, const Json& values) const {
  TrainerEvent event{.kind = kind, .best_metric = run_ ? run_->best_metric() : std::nullopt, .values = values};
  if (const Learner* learner = model_.existing_learner()) {
    event.step = learner->steps();
    event.max_steps = learner->total_steps();
    event.epoch = learner->epochs();
  } else if (const ShardedCheckpoint* resumed = model_.task().resumed) {
    event.step = resumed->progress().at("step");
  }
  return event;
}

void Session::notify(EventKind kind, const Json& values) {
  if (!hooks_.callback) return;
  hooks_.callback(event_of(kind, values), control_);
  require_no_call(world_);
}

}  // namespace partita
