#include "runtime/training/training_loop.h"

#include <gtest/gtest.h>

#include "tests/support/tiny_engine.h"

namespace partita {
namespace {

class PlainSteps final : public Recipe {
 public:
  PlainSteps(TrainStep& step, const std::vector<Example>& examples) : step_(step), examples_(examples) {}

  StepResult take_step(RowOrder& order, DataPosition& position, const Moment& now) override {
    return step_.run(examples_, order.take(position), objective_, now.learning_rate);
  }
  StepResult take_step(const Dataset& rows, const Moment& now) override {
    return step_.run(rows.examples, all_rows(rows.examples), objective_, now.learning_rate);
  }

 private:
  TrainStep& step_;
  const std::vector<Example>& examples_;
  CrossEntropy objective_;
};

// Five rows at two a step: an epoch has three steps.
class Looping : public testing::Test {
 protected:
  using Callback = std::function<void(const TrainingLoop&, TrainerControl&)>;

  // The events but the two of every step, each with its step. Evaluation at step s gives `losses[s]`.
  std::string events(const std::vector<double>& losses = {}, const Callback& at_step_end = {}) {
    using enum TrainingLoop::Event;
    TinyEngine tiny(tiny_llama(), {.training = settings_}, training_capacity(shapes_of(rows_), settings_));
    TrainStep step(*tiny.world, tiny.backend, tiny.engine.value(), tiny.weights, settings_);
    PlainSteps recipe(step, rows_);
    const std::vector<ExampleShape> shapes = shapes_of(rows_);
    TrainingLoop loop(*tiny.world, step, recipe, settings_, shapes, nullptr);
    TrainerControl control;
    std::string text;
    for (auto event = loop.next(control); event != end; event = loop.next(control)) {
      if (event == step_end && at_step_end) at_step_end(loop, control);
      if (event == evaluate) loop.record_evaluation({{"eval_loss", losses.at(loop.steps())}});
      if (event == before_step || event == step_end) continue;
      const char* name = event == epoch_end ? "epoch" : event == log ? "log" : event == evaluate ? "evaluate" : "save";
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", name, loop.steps());
    }
    progress_ = loop.progress();
    return text;
  }

  std::vector<Example> rows_{5, Example{.inputs = {1, 2}, .labels = {2, 3}}};
  TrainingSettings settings_{.micro_batch = 2, .max_steps = 5, .optimizer = {.epsilon = 1}};
  Json progress_;
};

TEST_F(Looping, LogsThenEvaluatesThenSaves) {
  settings_.logging = {Cadence::Kind::steps, 2};
  settings_.evaluation = {Cadence::Kind::epoch};
  settings_.saving = {Cadence::Kind::steps, 2, /*includes_last_step=*/true};
  settings_.evaluates_on_start = true;
  EXPECT_EQ(events(std::vector<double>(6)),
            "evaluate 0, log 2, save 2, epoch 3, evaluate 3, log 4, save 4, evaluate 5, save 5");
  EXPECT_EQ(progress_["epoch"], 1);
  EXPECT_EQ(progress_["row"], 4);
}

TEST_F(Looping, SavesEachNewBest) {
  settings_.evaluation = {Cadence::Kind::steps, 1};
  settings_.saving = {Cadence::Kind::best};
  settings_.evaluates_on_start = true;  // which has no checkpoint, and so cannot be the best
  settings_.best = {"eval_loss"};
  EXPECT_EQ(events({0, 5, 6, 4, 4, 7}),
            "evaluate 0, evaluate 1, save 1, evaluate 2, epoch 3, evaluate 3, save 3, evaluate 4, evaluate 5");
  EXPECT_EQ(progress_["best"]["step"], 3);
}

TEST_F(Looping, ObeysTheControl) {
  const auto stop_at_two = [](const TrainingLoop& loop, TrainerControl& control) {
    if (loop.steps() == 2) control = {.should_log = true, .should_save = true, .should_training_stop = true};
  };
  EXPECT_EQ(events({}, stop_at_two), "log 2, save 2");
  EXPECT_EQ(progress_["step"], 2);
}

}  // namespace
}  // namespace partita
