#include "runtime/training/trainer.h"

#include <utility>

#include "runtime/results.h"
#include "runtime/training/output_folder.h"

namespace partita {

namespace fs = std::filesystem;

Trainer::Trainer(World& world, Backend& backend, const Task& task, const RunPlan& plan, fs::path output_dir)
    : world_(world),
      task_(task),
      settings_(task.engine.training.value()),
      output_dir_(std::move(output_dir)),
      evaluator_(world, backend, task, plan),
      learner_(world, backend, evaluator_.engine(), task) {
  const Optimizer& optimizer = learner_.optimizer();
  const auto read = [&optimizer](StatePart part, const RowRun& run, float* host) { optimizer.read(part, run, host); };
  check_together(world, [&] {
    saver_.emplace(world, output_dir_, ModelFiles{task.folder, task.tokenizer_folder, task.model->spec().vocabulary},
                   SavedState{plan.layout.table, plan.layout.dtype, optimizer.saved_runs(), read,
                              /*is_offloaded=*/plan.layout.offload.optimizer != Tier::device},
                   settings_.save_total_limit);
  });
  const bool in_place = resumes_in_place(task, output_dir_);
  if (task.resumed != nullptr) restore(task.resumed->progress());
  if (in_place) saved_step_ = learner_.steps();
  saved_whole_ = in_place;
  if (!world.is_root()) return;
  if (!in_place) remove_checkpoints(output_dir_);
  log_.emplace(output_dir_, saved_step_);
}

void Trainer::restore(const Json& progress) {
  unlogged_loss_ = progress.at("unlogged_loss");
  unlogged_steps_ = progress.at("unlogged_steps");
  const Json best = progress.value("best", Json());
  if (!settings_.best || best.is_null() || best.at("metric") != settings_.best->metric) return;
  best_ = Best{best.at("step"), best.at("value")};
  if (!best_folder()) best_.reset();
}

bool Trainer::run(const Hooks& hooks) {
  try {
    if (settings_.evaluates_on_start) evaluate(learner_.steps(), hooks);
    while (learner_.steps() < total_steps()) {
      stop_if_asked(hooks);
      take_step(hooks);
    }
  } catch (const Stopped&) {
    if (saved_step_ != learner_.steps() || !saved_whole_) save(/*weights_only=*/false);
    saver_->finish();
    return false;
  } catch (const Divergence&) {
    saver_->finish();  // every rank is here, and the checkpoint under way is still good
    throw;
  }
  conclude({hooks.on_step, hooks.on_evaluation, [] { return false; }});
  return true;
}

void Trainer::take_step(const Hooks& hooks) {
  const StepResult step = learner_.step(total_steps());
  log_step(step);
  hooks.on_step(step);

  bool saves = is_due(settings_.saving);
  if (evaluation_is_due()) {
    evaluate(learner_.steps(), hooks);
    // Only a step that is saved can be the best, since no other could be loaded.
    if (saves || settings_.saving.kind == Cadence::Kind::best) saves = becomes_best() || saves;
  }
  if (saves) save(settings_.saves_only_model);
  saver_->poll();
}

void Trainer::log_step(const StepResult& step) {
  unlogged_loss_ += step.loss;
  ++unlogged_steps_;
  if (!is_due(settings_.logging) && !(settings_.logs_first_step && learner_.steps() == 1)) return;
  Json line{{"step", learner_.steps()},
            {"loss", std::exchange(unlogged_loss_, 0) / static_cast<double>(std::exchange(unlogged_steps_, 0))},
            {"grad_norm", step.gradient_norm},
            {"learning_rate", step.learning_rate},
            {"epoch", learner_.epochs()}};
  if (task_.engine.dtype == DType::f16) line["loss_scale"] = step.loss_scale;
  if (log_) log_->add(line);
}

bool Trainer::evaluation_is_due() const {
  const bool by_epoch = settings_.evaluation.kind == Cadence::Kind::epoch;
  return is_due(settings_.evaluation) &&
         settings_.evaluation_delay <= (by_epoch ? learner_.epochs() : static_cast<double>(learner_.steps()));
}

void Trainer::evaluate(int64_t step, const Hooks& hooks) {
  Evaluated result{step, evaluator_.evaluate([&](int64_t) {
                     saver_->poll();
                     stop_if_asked(hooks);
                   })};
  if (world_.is_root()) {
    result.predictions = list_predictions(task_, result.evaluation);
    result.metrics = compute_metrics(task_, result.evaluation, result.predictions);
  }
  result.metrics = Json::parse(world_.all_gather(result.metrics.dump()).front());
  if (log_ && step == learner_.steps()) {
    Json line{{"step", step}, {"epoch", learner_.epochs()}};
    line.update(result.metrics);
    log_->add(line);
    hooks.on_evaluation(line);
  }
  evaluated_ = std::move(result);
}

bool Trainer::becomes_best() {
  if (!settings_.best) return false;
  const Json& metric = evaluated_.value().metrics.at(settings_.best->metric);
  if (!metric.is_number()) return false;  // a perplexity past fp64's range
  const double value = metric;
  if (best_ && (settings_.best->greater_is_better ? value <= best_->value : value >= best_->value)) return false;
  best_ = Best{learner_.steps(), value};
  return true;
}

void Trainer::save(bool weights_only) {
  Json progress = learner_.state();
  progress["unlogged_loss"] = unlogged_loss_;
  progress["unlogged_steps"] = unlogged_steps_;
  if (best_) {
    progress["best"] = {{"metric", settings_.best.value().metric}, {"step", best_->step}, {"value", best_->value}};
  }
  saver_->save(learner_.steps(), std::move(progress), weights_only, best_ ? std::optional(best_->step) : std::nullopt);
  saved_step_ = learner_.steps();
  saved_whole_ = !weights_only;
}

std::optional<fs::path> Trainer::best_folder() const {
  if (!best_) return std::nullopt;
  const bool is_inherited = task_.resumed != nullptr && best_->step <= task_.resumed->progress().at("step");
  if (is_inherited && best_->step == task_.resumed->progress().at("step")) return task_.resumed->folder();
  fs::path folder = CheckpointFolders(is_inherited ? folder_above(*task_.resumed) : output_dir_).folder_of(best_->step);
  return ShardedCheckpoint::exists_in(folder) ? std::optional(folder) : std::nullopt;
}

void Trainer::conclude(const Hooks& hooks) {
  saver_->finish();
  int64_t step = learner_.steps();
  if (best_ && best_->step != step && settings_.best.value().loads_at_end) {
    learner_.load_weights(ShardedCheckpoint(best_folder().value()));
    step = best_->step;
  }
  saver_->export_to_output(saved_step_ == step ? saved_step_ : std::nullopt);
  if (!task_.dataset.examples.empty() && (!evaluated_ || evaluated_->step != step)) evaluate(step, hooks);
}

void Trainer::stop_if_asked(const Hooks& hooks) {
  if (world_.maximum(hooks.wants_stop() ? 1 : 0) == 1) throw Stopped();
}

}  // namespace partita
