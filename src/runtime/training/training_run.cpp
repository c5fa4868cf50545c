#include "runtime/training/training_run.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "partition/row_loader.h"
#include "runtime/job/restarts.h"
#include "text/tokenizer_folder.h"

namespace partita {

namespace fs = std::filesystem;

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TrainingTotals, steps, skipped_steps, rows, tokens, loss, seconds)

SavedState state_of(const Learner& learner, const Layout& layout) {
  const Optimizer& optimizer = learner.optimizer();
  const auto read = [&optimizer](StatePart part, const RowRun& run, float* host) { optimizer.read(part, run, host); };
  return {layout.table, layout.dtype, optimizer.saved_runs(), read};
}

SavedState unchanged_state(const Task& task, World& world) {
  const ParameterTable& table = task.model->parameters();
  const auto read = [&](StatePart /*weights*/, const RowRun& run, float* host) {
    const Parameter& parameter = table.parameters[run.id];
    RowLoader loader(*task.weights);
    loader.read(parameter, {run.first_row, run.rows}, DType::f32, [&](int64_t done, const Tensor& rows) {
      std::memcpy(host + done * parameter.cols, rows.data, rows.bytes());
    });
    loader.finish();
  };
  SavedState state{table, task.engine.dtype, {}, read};
  for (ParameterId id = 0; world.is_root() && id < std::ssize(table.parameters); ++id) {
    state.runs.push_back({id, 0, table.parameters[id].rows});
  }
  return state;
}

// Under mixed precision, Trainer saves fp32 weights if it loaded them. Rounding those would undo most of a small step.
ModelFiles files_of(const Task& task) {
  const EngineSettings& engine = task.engine;
  const bool keeps_fp32 =
      engine.keeps_stored_dtype && (engine.loaded_dtype ? engine.loaded_dtype : task.stored_dtype) == DType::f32;
  const bool is_borrowed = task.tokenizer && task.tokenizer_folder != task.folder;
  return {task.folder,
          task.tokenizer_folder,
          task.model->spec().vocabulary,
          keeps_fp32 ? std::optional(DType::f32) : std::nullopt,
          task.saved_generation,
          is_borrowed ? class_for_copy(task.tokenizer_folder, task.folder) : std::nullopt};
}

TrainingRun::TrainingRun(World& world, Learner& learner, const Task& task, SavedState state, Json identity,
                         OutputFolder& output, Hooks hooks, TrainerControl& control)
    : world_(world),
      learner_(learner),
      task_(task),
      settings_(task.engine.training.value()),
      identity_(std::move(identity)),
      output_(output),
      hooks_(std::move(hooks)),
      control_(control) {
  check_together(world,
                 [&] { saver_.emplace(world, output, files_of(task), std::move(state), settings_.save_total_limit); });
  if (task.resumed != nullptr) restore(task.resumed->progress());
  saved_whole_ = output.resumes_in_place() && output.checkpoint_of(learner_.steps());
  if (agreed(saved_whole_)) saved_step_ = learner_.steps();
}

void TrainingRun::restore(const Json& progress) {
  unlogged_loss_ = progress.at("unlogged_loss");
  unlogged_steps_ = progress.at("unlogged_steps");
  owes_evaluation_ = progress.value("owes_evaluation", false) && evaluation_is_due();
  if (is_of_earlier_try(progress))
    learner_.count_earlier_steps(nlohmann::json(progress.at("totals")).get<TrainingTotals>());
  const Json best = progress.value("best", Json());
  if (!settings_.best || best.is_null() || best.at("metric") != settings_.best->metric) return;
  best_ = Best{best.at("step"), best.at("value")};
  best_metric_ = best_->value;
  check_best();
}

void TrainingRun::check_best() {
  bool is_gone = best_ && !best_folder();
  if (!agreed(is_gone)) return;
  hooks_.note(
      fmt::format("the best checkpoint, of step {} with {} {:.6g}, is gone, so only later steps can be the best",
                  best_.value().step, settings_.best.value().metric, best_.value().value));
  best_.reset();
}

bool TrainingRun::run(bool evaluates_at_end) {
  control_ = {};
  try {
    hooks_.notify(TrainerEvent::Kind::train_begin, {});
    if (owes_evaluation_) {
      control_.should_evaluate = true;
      control_.should_save = is_due(settings_.saving);
      evaluate_and_save();
    } else if (settings_.evaluates_on_start) {
      evaluate(learner_.steps());
    }
    hooks_.is_preempted();  // a run with no step left must also be asked before its export
    while (learner_.steps() < learner_.total_steps() && !agreed(control_.should_training_stop)) {
      stop_if_preempted();
      take_step();
    }
  } catch (const Preempted&) {
    save_checkpoint();
    return false;
  } catch (const Divergence&) {
    saver_->finish();  // every rank is here, and the checkpoint under way is still good
    throw;
  }
  if (!conclude(evaluates_at_end)) return false;
  hooks_.notify(TrainerEvent::Kind::train_end, {});
  return true;
}

void TrainingRun::take_step() {
  const StepResult step = learner_.step(learner_.scheduled_rate(learner_.total_steps()));
  unlogged_loss_ += step.loss;
  ++unlogged_steps_;
  control_ = {
      .should_log = log_is_due(), .should_evaluate = evaluation_is_due(), .should_save = is_due(settings_.saving)};
  Json values = describe(step, step.loss);
  values["seconds"] = step.seconds;
  hooks_.notify(TrainerEvent::Kind::step_end, values);
  if (learner_.is_between_epochs()) hooks_.notify(TrainerEvent::Kind::epoch_end, {});

  if (agreed(control_.should_log)) log(step);
  evaluate_and_save();
}

void TrainingRun::evaluate_and_save() {
  owes_evaluation_ = agreed(control_.should_evaluate);
  const Json metrics = owes_evaluation_ ? evaluate(learner_.steps()) : Json();
  owes_evaluation_ = false;
  bool saves = agreed(control_.should_save);
  if (!metrics.is_null()) saves |= becomes_best(metrics, saves || settings_.saving.kind == Cadence::Kind::best);
  if (saves) save(settings_.saves_only_model);
  saver_->poll();
}

Json TrainingRun::record(const StepResult& step) {
  has_callers_steps_ = true;
  owes_evaluation_ = false;
  unlogged_loss_ += step.loss;
  ++unlogged_steps_;
  if (log_is_due()) log(step);
  return describe(step, step.loss);
}

Json TrainingRun::describe(const StepResult& step, double loss) const {
  Json line{{"step", learner_.steps()},
            {"loss", loss},
            {"grad_norm", step.gradient_norm},
            {"learning_rate", step.learning_rate},
            {"epoch", learner_.epochs()}};
  if (task_.engine.dtype == DType::f16) line["loss_scale"] = step.loss_scale;
  return line;
}

bool TrainingRun::log_is_due() const {
  return is_due(settings_.logging) || (settings_.logs_first_step && learner_.steps() == 1);
}

void TrainingRun::log(const StepResult& step) {
  hooks_.log(describe(step, std::exchange(unlogged_loss_, 0) / static_cast<double>(std::exchange(unlogged_steps_, 0))));
}

bool TrainingRun::evaluation_is_due() const {
  const bool by_epoch = settings_.evaluation.kind == Cadence::Kind::epoch;
  return is_due(settings_.evaluation) &&
         settings_.evaluation_delay <= (by_epoch ? learner_.epochs() : static_cast<double>(learner_.steps()));
}

Json TrainingRun::evaluate(int64_t step) {
  evaluated_step_ = step;
  return hooks_.evaluate(step, [&] {
    saver_->poll();
    stop_if_preempted();
  });
}

// Only a step that is saved can be the best, since no other could be loaded.
bool TrainingRun::becomes_best(const Json& metrics, bool may_be_saved) {
  if (!settings_.best) return false;
  const Json metric = metrics.value(settings_.best->metric, Json());
  if (!metric.is_number()) {
    throw Refusal("metric_for_best_model is {}, but evaluation gave no such number: {}", settings_.best->metric,
                  metrics.dump());
  }
  const double value = metric;
  if (!std::isfinite(value)) return false;
  const auto beats = [&, rises = settings_.best->greater_is_better](double other) {
    return rises ? value > other : value < other;
  };
  if (!best_metric_ || beats(*best_metric_)) best_metric_ = value;
  if (!may_be_saved || (best_ && !beats(best_->value))) return false;
  best_ = Best{learner_.steps(), value};
  return true;
}

void TrainingRun::save(bool weights_only) {
  Json progress = learner_.state();
  progress["history"] = output_.history().up_to(learner_.steps());
  progress["identity"] = identity_;
  progress["unlogged_loss"] = unlogged_loss_;
  progress["unlogged_steps"] = unlogged_steps_;
  if (owes_evaluation_) progress["owes_evaluation"] = true;
  // A caller's own loop would begin again at its first step, so a restart must not resume it unasked.
  if (const auto run = restartable_run(); run && !has_callers_steps_) {
    progress["run"] = *run;
    progress["totals"] = nlohmann::json(learner_.totals());
  }
  if (best_) {
    progress["best"] = {{"metric", settings_.best.value().metric}, {"step", best_->step}, {"value", best_->value}};
  }
  saver_->save(learner_.steps(), std::move(progress), weights_only, best_ ? std::optional(best_->step) : std::nullopt);
  saved_step_ = learner_.steps();
  saved_whole_ = !weights_only;
  hooks_.notify(TrainerEvent::Kind::save, {});
}

void TrainingRun::save_checkpoint() {
  if (saved_step_ != learner_.steps() || !saved_whole_) save(/*weights_only=*/false);
  saver_->finish();
}

std::optional<fs::path> TrainingRun::best_folder() const {
  if (!best_) return std::nullopt;
  if (auto found = output_.checkpoint_of(best_->step)) return found;
  // The resumed one may have any name.
  const bool is_resumed = task_.resumed != nullptr && best_->step == task_.resumed->progress().at("step") &&
                          ShardedCheckpoint::exists_in(task_.resumed->folder());
  return is_resumed ? std::optional(task_.resumed->folder()) : std::nullopt;
}

std::optional<fs::path> TrainingRun::checkpoint_of_weights() const {
  return concluded_.steps == learner_.steps() ? concluded_.checkpoint : std::nullopt;
}

bool TrainingRun::conclude(bool evaluates) {
  saver_->finish();
  check_best();
  int64_t step = learner_.steps();
  if (best_ && best_->step != step && settings_.best.value().loads_at_end) {
    learner_.load_weights(ShardedCheckpoint(best_folder().value()));
    step = best_->step;
  }
  concluded_ = {learner_.steps(), step == learner_.steps() ? std::nullopt : best_folder()};
  if (saved_step_ == step) concluded_.checkpoint = saver_->folder_of(step);
  saver_->export_to_output(saved_step_ == step ? saved_step_ : std::nullopt);
  if (!evaluates || evaluated_step_ == step) return true;
  try {
    stop_if_preempted();
    evaluate(step);
  } catch (const Preempted&) {
    if (step == learner_.steps()) save_checkpoint();  // otherwise the weights are an earlier step's
    return false;
  }
  return true;
}

void TrainingRun::stop_if_preempted() {
  bool is_preempted = hooks_.is_preempted();
  if (agreed(is_preempted)) throw Preempted();
}

}  // namespace partita
