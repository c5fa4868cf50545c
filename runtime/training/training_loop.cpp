#include "runtime/training/training_loop.h"

#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/job/restarts.h"

namespace partita {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(TrainingTotals, steps, skipped_steps, rows, tokens, loss, seconds)

TrainingLoop::TrainingLoop(World& world, TrainStep& step, Recipe& recipe, const TrainingSettings& settings,
                           Shapes examples, const Json* progress)
    : world_(world), step_(step), recipe_(recipe), settings_(settings), examples_(examples) {
  if (!examples.empty()) order_.emplace(examples, settings, world.placement().size);
  if (progress != nullptr) restore(*progress);
}

TrainingLoop::Event TrainingLoop::next(TrainerControl& control) {
  while (true) {
    if (const std::optional<Event> event = advance(control)) return *event;
  }
}

std::optional<TrainingLoop::Event> TrainingLoop::advance(TrainerControl& control) {
  // Moves on to `place`, and gives the event if it is `due`.
  const auto then = [&](Place place, bool due, Event event) {
    place_ = place;
    return due ? std::optional(event) : std::nullopt;
  };
  switch (place_) {
    case Place::start:
      if (!owes_evaluation_) return then(Place::before_step, settings_.evaluates_on_start, Event::evaluate);
      control.should_evaluate = true;
      control.should_save = is_due(settings_.saving);
      place_ = Place::evaluate;
      return std::nullopt;
    case Place::before_step:
      if (steps() >= total_steps() || agreed(control.should_training_stop)) return Event::end;
      return then(Place::step, true, Event::before_step);
    case Place::step:
      take_step(recipe_, nullptr, std::nullopt);
      control = {
          .should_log = log_is_due(), .should_evaluate = evaluation_is_due(), .should_save = is_due(settings_.saving)};
      return then(Place::epoch_end, true, Event::step_end);
    case Place::epoch_end:
      return then(Place::log, position_.row == 0, Event::epoch_end);
    case Place::log:
      return then(Place::evaluate, agreed(control.should_log), Event::log);
    case Place::evaluate:
      owes_evaluation_ = agreed(control.should_evaluate);
      return then(Place::save, owes_evaluation_, Event::evaluate);
    case Place::save:
      break;
  }
  const bool saves = agreed(control.should_save);
  const Json metrics = std::exchange(metrics_, {});
  const bool is_best =
      !metrics.is_null() && becomes_best(metrics, saves || settings_.saving.kind == Cadence::Kind::best);
  return then(Place::before_step, saves || is_best, Event::save);
}

void TrainingLoop::record_evaluation(const Json& metrics) {
  evaluated_step_ = steps();
  if (std::exchange(owes_evaluation_, false)) metrics_ = metrics;
}

bool TrainingLoop::take_callers_step(Recipe& recipe, const Dataset* rows, std::optional<double> learning_rate) {
  take_step(recipe, rows, learning_rate);
  has_callers_steps_ = true;
  owes_evaluation_ = false;
  return log_is_due();
}

void TrainingLoop::take_step(Recipe& recipe, const Dataset* rows, std::optional<double> learning_rate) {
  Moment now = moment();
  now.learning_rate = learning_rate.value_or(step_.scheduled_rate(total_steps()));
  last_step_ = rows != nullptr ? recipe.take_step(*rows, now) : recipe.take_step(order_.value(), position_, now);
  unlogged_loss_ += last_step_.loss;
  ++unlogged_steps_;
  unlogged_measures_.add(last_step_.measures);
  row_tokens_ += last_step_.row_tokens;
}

Json TrainingLoop::describe(double loss, const Measures& measures) const {
  Json line{{"step", steps()},
            {"loss", loss},
            {"grad_norm", last_step_.gradient_norm},
            {"learning_rate", last_step_.learning_rate},
            {"epoch", epochs()}};
  if (step_.layout().dtype == DType::f16) line["loss_scale"] = last_step_.loss_scale;
  line.update(measures.summary());
  if (settings_.measures_tokens) line["num_tokens"] = row_tokens_;
  if (!last_step_.completions.is_null()) line["completions"] = last_step_.completions;
  return line;
}

Json TrainingLoop::take_log_line() {
  return describe(std::exchange(unlogged_loss_, 0) / static_cast<double>(std::exchange(unlogged_steps_, 0)),
                  std::exchange(unlogged_measures_, {}));
}

bool TrainingLoop::evaluation_is_due() const {
  const bool by_epoch = settings_.evaluation.kind == Cadence::Kind::epoch;
  return is_due(settings_.evaluation) &&
         settings_.evaluation_delay <= (by_epoch ? epochs() : static_cast<double>(steps()));
}

// Only a step that is saved can be the best, since no other could be loaded.
bool TrainingLoop::becomes_best(const Json& metrics, bool may_be_saved) {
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
  best_ = Best{steps(), value};
  return true;
}

Json TrainingLoop::progress() const {
  Json progress = step_.state();
  progress.update(Json{{"epoch", position_.epoch},
                       {"row", position_.row},
                       {"rows", count_packs(examples_)},
                       {"global_batch", settings_.micro_batch * settings_.accumulation * world_.placement().size},
                       {"unlogged_loss", unlogged_loss_},
                       {"unlogged_steps", unlogged_steps_}});
  if (settings_.measures_tokens) {
    progress["num_tokens"] = row_tokens_;
    progress["unlogged_measures"] = unlogged_measures_.state();
  }
  if (owes_evaluation_) progress["owes_evaluation"] = true;
  // A caller's own loop would begin again at its first step, so a restart must not resume it unasked.
  if (const auto run = restartable_run(); run && !has_callers_steps_) {
    progress["run"] = *run;
    progress["totals"] = nlohmann::json(step_.totals());
  }
  if (best_) {
    progress["best"] = {{"metric", settings_.best.value().metric}, {"step", best_->step}, {"value", best_->value}};
  }
  return progress;
}

void TrainingLoop::restore(const Json& progress) {
  position_ = {progress.at("epoch"), progress.at("row")};
  unlogged_loss_ = progress.at("unlogged_loss");
  unlogged_steps_ = progress.at("unlogged_steps");
  row_tokens_ = progress.value("num_tokens", int64_t{0});
  unlogged_measures_ = Measures::restored(progress.value("unlogged_measures", Json::array()));
  if (const Json sums = progress.value("unlogged_sums", Json()); !sums.is_null()) {  // as earlier checkpoints have them
    unlogged_measures_ = Measures::restored({{"entropy", sums.at("entropy"), sums.at("rounds"), false},
                                             {"mean_token_accuracy", sums.at("accuracy"), sums.at("rounds"), false}});
  }
  owes_evaluation_ = progress.value("owes_evaluation", false) && evaluation_is_due();
  if (is_of_earlier_try(progress))
    step_.count_earlier_steps(nlohmann::json(progress.at("totals")).get<TrainingTotals>());
  const Json best = progress.value("best", Json());
  if (!settings_.best || best.is_null() || best.at("metric") != settings_.best->metric) return;
  best_ = Best{best.at("step"), best.at("value")};
  best_metric_ = best_->value;
}

}  // namespace partita
