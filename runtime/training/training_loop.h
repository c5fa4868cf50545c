#pragma once

#include <optional>

#include "partita/types.h"
#include "runtime/training/recipe.h"

namespace partita {

// The training loop. It takes the steps, and decides when to log, evaluate and save, but does none of those itself: its
// caller asks for the next event, acts on it, and asks again. All that is not const is collective.
class TrainingLoop {
 public:
  enum class Event {
    before_step,  // the last moment at which to stop
    step_end,     // `control` holds what the settings ask for after the step, and may be changed
    epoch_end,
    log,       // call take_log_line
    evaluate,  // evaluate, and call record_evaluation
    save,
    end,
  };

  // The saved step whose evaluation is the best so far.
  struct Best {
    int64_t step = 0;
    double value = 0;
  };

  // The arguments must outlive it. `examples` may be empty, if the caller brings each step's rows. `progress` is that
  // of a checkpoint to carry on from, or null.
  TrainingLoop(World& world, TrainStep& step, Recipe& recipe, const TrainingSettings& settings, Shapes examples,
               const Json* progress);

  // Comes before the first `next`, and again if the caller left the loop before its end.
  void start() {
    place_ = Place::start;
    metrics_ = {};
  }
  Event next(TrainerControl& control);
  void record_evaluation(const Json& metrics);

  // For a caller's own loop: one step of `recipe` on `rows`, or without them on the next of the examples. It returns
  // whether a line of the log is due.
  bool take_callers_step(Recipe& recipe, const Dataset* rows, std::optional<double> learning_rate);

  const StepResult& last_step() const { return last_step_; }
  // The last step, as a line of the log. The second has the means since it was last called.
  Json describe_step() const { return describe(last_step_.loss, last_step_.measures); }
  Json take_log_line();
  // All that a checkpoint needs to carry on, beside the optimizer's state.
  Json progress() const;

  int64_t steps() const { return step_.steps(); }
  // TRL's num_tokens: those of all the rows that the run has trained on.
  int64_t row_tokens() const { return row_tokens_; }
  // 0 if neither max_steps nor training data tells.
  int64_t total_steps() const { return order_ ? order_->total_steps() : settings_.max_steps.value_or(0); }
  double epochs() const { return order_ ? order_->epochs_at(position_) : 0; }
  Moment moment() const { return {steps(), total_steps(), epochs()}; }
  std::optional<int64_t> evaluated_step() const { return evaluated_step_; }
  // Of all evaluations, whether or not their steps were saved.
  std::optional<double> best_metric() const { return best_metric_; }
  const std::optional<Best>& best() const { return best_; }
  // For when its checkpoint is gone.
  void forget_best() { best_.reset(); }

 private:
  // What `next` looks at next, in the order of a turn.
  enum class Place { start, before_step, step, epoch_end, log, evaluate, save };

  std::optional<Event> advance(TrainerControl& control);
  void restore(const Json& progress);
  void take_step(Recipe& recipe, const Dataset* rows, std::optional<double> learning_rate);
  Json describe(double loss, const Measures& measures) const;
  bool is_due(const Cadence& cadence) const { return cadence.is_due(steps(), total_steps(), position_.row == 0); }
  bool log_is_due() const { return is_due(settings_.logging) || (settings_.logs_first_step && steps() == 1); }
  bool evaluation_is_due() const;
  bool becomes_best(const Json& metrics, bool may_be_saved);
  // Makes a field of the control true on every rank if it is on any.
  bool agreed(bool& wish) { return wish = world_.any(wish); }

  World& world_;
  TrainStep& step_;
  Recipe& recipe_;
  const TrainingSettings& settings_;
  Shapes examples_;
  std::optional<RowOrder> order_;  // of the examples, if there are any
  DataPosition position_;

  Place place_ = Place::start;
  StepResult last_step_;
  double unlogged_loss_ = 0;
  int64_t unlogged_steps_ = 0;
  Measures unlogged_measures_;
  int64_t row_tokens_ = 0;
  bool owes_evaluation_ = false;  // the last step's is due and has not ended, so a checkpoint says so
  Json metrics_;                  // of that evaluation, from its end until the step is saved; otherwise null
  std::optional<int64_t> evaluated_step_;
  std::optional<Best> best_;
  std::optional<double> best_metric_;
  bool has_callers_steps_ = false;
};

}  // namespace partita
