#include "runtime/session/training_session.h"

#include "comm/agreement.h"
#include "comm/rank_log.h"
#include "runtime/report/run_report.h"
#include "runtime/session/same_job.h"

namespace partita {
namespace {

using CallbackEvent = TrainerEvent::Kind;

// Marks a session as training for as long as it lives.
class Running {
 public:
  explicit Running(TrainingStatus& status) : status_(status) {
    status.is_running = true;
    status.control = {};
  }
  ~Running() {
    if (status_.progress) status_.progress->interject("");
    status_.progress.reset();
    status_.is_running = false;
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;

 private:
  TrainingStatus& status_;
};

std::string describe_completions(const Json& completions) {
  const auto text_of = [](const Json& value) {
    const Json& last = value.is_array() && value.back().is_object() ? value.back().at("content") : value;
    return last.is_string() ? last.get<std::string>() : last.dump();
  };
  std::string text;
  for (const Json& row : completions) {
    text += fmt::format("{}prompt: {}\ncompletion: {}\nrewards: {}, advantage: {:.4g}\n", text.empty() ? "" : "\n",
                        text_of(row["prompt"]), text_of(row["completion"]), row["rewards"].dump(),
                        row["advantage"].get<double>());
  }
  return as_message(text);
}

}  // namespace

TrainingSession::TrainingSession(Session& session)
    : session_(session), world_(session.world()), settings_(session.checked().engine.training.value()) {}

TrainingLoop& TrainingSession::begin() {
  if (loop_) return *loop_;
  const BackendUse use(session_.model().backend());
  OutputFolder& folder = session_.begin_training();
  TrainStep& step = session_.model().train_step();
  saver_ = make_saver(session_, folder, settings_.save_total_limit);
  const CheckedJob& checked = session_.checked();
  const ShardedCheckpoint* resumed = checked.weights.resumed;
  // A checkpoint that is under way would be lost with the job.
  session_.recipe().begin(read_together(world_, [&] { return resumed != nullptr ? resumed->unfinished_work() : ""; }),
                          [this] { finish_saving(); });
  TrainingLoop& loop =
      loop_.emplace(world_, step, session_.recipe(), settings_, checked.training_data.examples.shapes(),
                    resumed != nullptr ? &resumed->progress() : nullptr);
  session_.training().loop = &loop;
  find_best();
  saved_whole_ = world_.any(folder.resumes_in_place() && folder.checkpoint_of(loop.steps()));
  if (saved_whole_) saved_step_ = loop.steps();
  return loop;
}

bool TrainingSession::train(bool evaluates_at_end, const StopRequest& must_stop) {
  if (session_.checked().training_data.examples.empty()) {
    throw Refusal("there is nothing to train on; pass train_dataset or train_file, or give step() its rows");
  }
  const BackendUse use(session_.model().backend());
  const TrainingLoop& loop = begin();
  TrainingStatus& status = session_.training();
  if (session_.shows_progress(/*by_default=*/true) && loop.steps() < loop.total_steps()) {
    status.progress.emplace("training", loop.total_steps(), "steps", loop.steps());
  }
  {
    const Running running(status);
    best_folder_.reset();
    session_.notify(CallbackEvent::train_begin);
    try {
      if (!run_loop(must_stop)) {
        save_checkpoint();
        return false;
      }
    } catch (const Divergence&) {
      finish_saving();  // every rank is here, and the checkpoint under way is still good
      throw;
    }
    if (!conclude(evaluates_at_end && !session_.checked().evaluation.empty(), must_stop)) return false;
    session_.notify(CallbackEvent::train_end);
  }
  keep_metrics();
  if (const TrainingTotals& totals = session_.model().existing_train_step()->totals(); totals.skipped_steps > 0) {
    session_.notices().add(
        fmt::format("{} of {} steps were skipped, since their gradients overflowed fp16{}", totals.skipped_steps,
                    totals.steps, totals.skipped_steps == totals.steps ? "; use bf16, or a lower loss scale" : ""));
  }
  return true;
}

bool TrainingSession::run_loop(const StopRequest& must_stop) {
  using Event = TrainingLoop::Event;
  TrainingLoop& loop = loop_.value();
  for (loop.start();;) {
    switch (loop.next(session_.training().control)) {
      case Event::before_step:
        if (poll(must_stop)) return false;
        session_.model().train_step();  // an evaluation or a callback may have changed the plan
        session_.refresh_page();
        session_.training().checkpoint_of_weights.reset();
        break;
      case Event::step_end:
        show_step();
        break;
      case Event::epoch_end:
        session_.notify(CallbackEvent::epoch_end);
        break;
      case Event::log:
        log_step();
        break;
      case Event::evaluate: {
        const std::optional<Json> metrics = evaluate(loop.steps(), must_stop);
        if (!metrics) return false;
        loop.record_evaluation(*metrics);
        break;
      }
      case Event::save:
        save(settings_.saves_only_model);
        break;
      case Event::end:
        return true;
    }
  }
}

bool TrainingSession::conclude(bool evaluates, const StopRequest& must_stop) {
  TrainingLoop& loop = loop_.value();
  finish_saving();
  find_best();
  const std::optional<TrainingLoop::Best>& best = loop.best();
  const int64_t step = best && settings_.best.value().loads_at_end ? best->step : loop.steps();
  const bool is_last = step == loop.steps();
  if (!is_last) session_.model().train_step().load_weights(ShardedCheckpoint(best_folder_.value()));
  const bool is_saved = saved_step_ == step;
  session_.training().checkpoint_of_weights = is_saved  ? saver_->folder_of(step)
                                              : is_last ? std::nullopt
                                                        : best_folder_;
  saver_->export_to_output(is_saved ? saved_step_ : std::nullopt);

  if (!evaluates || loop.evaluated_step() == step) return true;
  if (!poll(must_stop) && evaluate(step, must_stop)) return true;
  if (is_last) save_checkpoint();  // otherwise the weights are an earlier step's
  return false;
}

std::optional<Json> TrainingSession::evaluate(int64_t step, const StopRequest& must_stop) {
  const EvalSets sets = session_.checked().evaluations();
  if (sets.empty()) throw Refusal("a callback asks for evaluation, but there is no eval_dataset or validation_file");
  Outcome outcome;
  for (const EvalSet* set : sets) {
    if (set->data.kind != DataKind::plain) {
      outcome.append(session_.measure_with_recipe(*set));
      if (poll(must_stop)) return std::nullopt;
      continue;
    }
    Measurement measurement = session_.start_measuring(*set);
    while (!measurement.is_done()) {
      measurement.run_round();
      if (poll(must_stop)) return std::nullopt;
    }
    outcome.append(std::move(measurement).finish());
  }
  session_.keep_evaluation(sets, outcome);
  // An earlier step's weights, loaded as the best, have had their line.
  if (step == loop_.value().steps()) session_.announce_evaluation(outcome.metrics);
  return outcome.metrics;
}

bool TrainingSession::poll(const StopRequest& must_stop) {
  saver_->poll();
  return world_.any(must_stop && must_stop());
}

void TrainingSession::show_step() {
  const TrainingLoop& loop = loop_.value();
  const StepResult& step = loop.last_step();
  if (session_.user().poll) session_.user().poll();
  log_progress(fmt::format("step {} of {}, in {:.3f} s", loop.steps(), loop.total_steps(), step.seconds));
  if (std::optional<ProgressBar>& progress = session_.training().progress) {
    const double speed = session_.model().existing_train_step()->totals().tokens_per_second();
    const Json reward = step.measures.summary().value("reward", Json());
    progress->show(loop.steps(),
                   fmt::format("loss {:.4f}, {}{:.0f} tokens/s", step.loss,
                               reward.is_null() ? "" : fmt::format("reward {:.4f}, ", reward.get<double>()), speed));
  }
  Json values = loop.describe_step();
  values["seconds"] = step.seconds;
  session_.notify(CallbackEvent::step_end, values);
}

void TrainingSession::log_step() {
  const Json line = loop_.value().take_log_line();
  session_.output().log(line);
  if (const auto& progress = session_.training().progress; progress && line.contains("completions"))
    progress->interject(describe_completions(line["completions"]));
  session_.notify(CallbackEvent::log, line);
}

Json TrainingSession::step(const std::optional<RowSource>& rows, std::optional<double> learning_rate) {
  const CheckedJob& checked = session_.checked();
  const bool has_data = !checked.training_data.examples.empty();
  if (!rows && !has_data) throw Refusal("step() needs rows, since there is no train_dataset");
  if (!learning_rate && !settings_.max_steps && !has_data && settings_.learning_rate.needs_total_steps()) {
    throw Refusal(
        "the learning rate's schedule needs the number of steps; set max_steps, or lr_scheduler_type to constant, or "
        "give step() a learning_rate");
  }
  Dataset data;
  if (rows)
    check_together(world_,
                   [&] { data = read_training_rows(session_.job(), {.training_rows = rows}, checked).whole(); });
  require_same_rows(world_, data);
  Notices& notices = session_.notices();
  notices.add_all(data.remarks);
  if (data.cut_sources + data.cut_targets + data.cut_rows > 0)
    notices.add("some rows of a step are cut to the greatest lengths");

  const BackendUse use(session_.model().backend());
  const RecipeParts parts = checked.recipe_parts(world_, session_.model());
  TrainingLoop& loop = begin();
  session_.model().train_step(parts.capacity_for(data));
  notices.add_all(session_.model().plan()->notices);
  if (data.has_conversations && session_.learn_turn_end()) saver_->set_generation_config(checked.saved_generation);
  session_.training().checkpoint_of_weights.reset();
  Supervised supervised(parts, checked.engine.loss,
                        read_together(world_, [&] { return stated_temperature(session_.job()); }));
  Recipe& recipe = rows && data.kind == DataKind::plain ? supervised : session_.recipe();
  if (loop.take_callers_step(recipe, rows ? &data : nullptr, learning_rate)) log_step();
  keep_metrics();
  session_.refresh_page();
  return loop.describe_step();
}

void TrainingSession::save(bool weights_only) {
  const TrainingLoop& loop = loop_.value();
  Json progress = loop.progress();
  progress["history"] = session_.folder().value().history().up_to(loop.steps());
  progress["identity"] = session_.identity() ? session_.identity()->saved : Json();
  const std::optional<TrainingLoop::Best>& best = loop.best();
  saver_->save(loop.steps(), std::move(progress), weights_only, best ? std::optional(best->step) : std::nullopt,
               world_.is_root() && !weights_only ? session_.recipe().unfinished_work() : "");
  saved_step_ = loop.steps();
  saved_whole_ = !weights_only;
  session_.notify(CallbackEvent::save);
}

std::filesystem::path TrainingSession::save_checkpoint() {
  const BackendUse use(session_.model().backend());
  const int64_t steps = begin().steps();
  if (saved_step_ != steps || !saved_whole_) save(/*weights_only=*/false);
  finish_saving();
  return latest_checkpoint();
}

void TrainingSession::finish_saving() {
  if (saver_) saver_->finish();
}

void TrainingSession::find_best() {
  TrainingLoop& loop = loop_.value();
  const std::optional<TrainingLoop::Best> best = loop.best();
  if (!best) return;
  best_folder_ = session_.folder().value().checkpoint_of(best->step);
  // The resumed one may have any name.
  const ShardedCheckpoint* resumed = session_.checked().weights.resumed;
  if (!best_folder_ && resumed != nullptr && best->step == resumed->progress().at("step") &&
      ShardedCheckpoint::exists_in(resumed->folder())) {
    best_folder_ = resumed->folder();
  }
  if (world_.all(best_folder_.has_value())) return;
  session_.notices().add(
      fmt::format("the best checkpoint, of step {} with {} {:.6g}, is gone, so only later steps can be the best",
                  best->step, settings_.best.value().metric, best->value));
  loop.forget_best();
  best_folder_.reset();
}

Json TrainingSession::metrics() const {
  const TrainingLoop& loop = loop_.value();
  const TrainingTotals& totals = session_.model().existing_train_step()->totals();
  Json metrics{{"step", loop.steps()},
               {"epoch", loop.epochs()},
               {"train_samples", count_packs(session_.checked().training_data.examples.shapes())}};
  if (totals.steps > 0) {
    metrics["train_loss"] = totals.loss / static_cast<double>(totals.steps);
    metrics["train_runtime"] = totals.seconds;
    metrics["train_samples_per_second"] = static_cast<double>(totals.rows) / totals.seconds;
  }
  if (best_folder_) metrics["best_model_checkpoint"] = best_folder_->string();
  return world_.broadcast(std::move(metrics));
}

void TrainingSession::keep_metrics() {
  const DataFacts& data = session_.checked().training_data;
  session_.output().keep_training(metrics(), report_work(data, *session_.model().existing_train_step()));
}

}  // namespace partita
