#include <csignal>

#include "comm/rank_log.h"
#include "launcher/agreement.h"
#include "launcher/console.h"
#include "launcher/same_job.h"
#include "launcher/spawn.h"
#include "launcher/stop_signals.h"
#include "runtime/progress.h"
#include "runtime/results.h"
#include "runtime/training/output_folder.h"
#include "runtime/training/trainer.h"

namespace partita {
namespace {

void note_resumption(const Task& task, const Learner& learner) {
  if (task.resumed == nullptr) return;
  print_note(fmt::format("resuming from {}", task.resumed->folder().string()));
  const Json now = learner.state();
  for (const auto& [key, what] : {std::pair{"global_batch", "a step takes"}, {"rows", "the training data has"}}) {
    const Json& before = task.resumed->progress().at(key);
    if (before == now[key]) continue;
    print_note(fmt::format("{} {} rows, not the checkpoint's {}, so the steps will differ from an unbroken run's", what,
                           now[key].dump(), before.dump()));
  }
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

Json metrics_of(const Task& task, const Trainer& trainer) {
  const TrainingTotals& totals = trainer.learner().totals();
  Json metrics{{"step", trainer.learner().steps()},
               {"epoch", trainer.learner().epochs()},
               {"train_samples", task.training_data.examples.size()}};
  if (totals.steps > 0) {
    metrics["train_loss"] = totals.loss / static_cast<double>(totals.steps);
    metrics["train_runtime"] = totals.seconds;
    metrics["train_samples_per_second"] = static_cast<double>(totals.rows) / totals.seconds;
  }
  if (const auto best = trainer.best_folder()) metrics["best_model_checkpoint"] = best->string();
  if (const auto& evaluated = trainer.evaluated()) metrics.update(evaluated->metrics);
  return metrics;
}

}  // namespace

int run_train(const Invocation& call) {
  World& world = call.world;
  Task task;
  std::filesystem::path folder;
  bool shows_progress = false;
  check_together(world, [&] {
    folder = output_folder(call.job);
    shows_progress = !call.job["disable_tqdm"].flag().value_or(false) && world.is_root();
    task = load_task(call.job, Purpose::train, world.placement().size);
    check_best_metric(task);
    check_output_folder(call.job, task, folder);
  });
  require_same_task(world, call.job, task);
  Backend backend = open_backend(world, call.gpu, /*trains=*/true);
  const RunPlan plan = agree_on_plan(world, backend, task);
  prepare_output(world, folder);
  require_shared_folder(world, folder);
  open_rank_logs(call, folder);
  print_notices(call, task, backend, plan);

  Trainer trainer(world, backend, task, plan, folder);
  const Learner& learner = trainer.learner();
  if (world.is_root()) note_resumption(task, learner);
  std::optional<ProgressBar> progress;
  if (shows_progress && learner.steps() < trainer.total_steps()) {
    progress.emplace("training", trainer.total_steps(), "steps", learner.steps());
  }
  const auto on_step = [&](const StepResult& step) {
    log_progress(fmt::format("step {} of {}, in {:.3f} s", learner.steps(), trainer.total_steps(), step.seconds));
    if (!progress) return;
    progress->show(learner.steps(),
                   fmt::format("loss {:.4f}, {:.0f} tokens/s", step.loss, learner.totals().tokens_per_second()));
  };
  const auto on_evaluation = [&](const Json& line) {
    if (progress) progress->interject(describe_evaluation(line));
  };
  catch_stop_signals();
  if (!trainer.run({on_step, on_evaluation, stop_was_signalled})) {
    if (progress) progress->interject("");
    if (world.is_root()) {
      print_note(fmt::format("stopped by a signal, and saved {}; carry on with --resume_from_checkpoint",
                             trainer.latest_folder().string()));
    }
    return kSignalled + SIGTERM;
  }

  const Json report = compile_training_report(world, task, trainer.evaluator(), learner.totals());
  if (!world.is_root()) return 0;
  if (const TrainingTotals& totals = learner.totals(); totals.skipped_steps > 0) {
    print_note(fmt::format("{} of {} steps were skipped, since their gradients overflowed fp16{}", totals.skipped_steps,
                           totals.steps,
                           totals.skipped_steps == totals.steps ? "; use bf16, or a lower loss scale" : ""));
  }
  const Json metrics = metrics_of(task, trainer);
  print_result(as_text(metrics));
  write_results(folder, task, trainer.evaluated() ? trainer.evaluated()->predictions : Json(), report, metrics);
  return 0;
}

}  // namespace partita
