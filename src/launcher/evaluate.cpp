#include "comm/rank_log.h"
#include "launcher/console.h"
#include "launcher/same_job.h"
#include "runtime/progress.h"
#include "runtime/results.h"

namespace partita {
namespace {

std::string texts_of(const Json& row) {
  std::string texts;
  for (const Json& sequence : row.value("sequences", Json::array({row}))) {
    texts += sequence["prediction"].get<std::string>() + "\n";
  }
  return texts;
}

int run_task(const Invocation& call, Purpose purpose) {
  World& world = call.world;
  Task task;
  std::optional<std::filesystem::path> folder;
  bool is_one_prompt = false;
  bool shows_progress = false;
  check_together(world, [&] {
    is_one_prompt = purpose == Purpose::generate && call.job["prompt"];
    if (call.job["output_dir"] || !is_one_prompt) folder = output_folder(call.job);
    shows_progress = !call.job["disable_tqdm"].flag().value_or(is_one_prompt) && world.is_root();
    task = load_task(call.job, purpose);
  });
  require_same_task(world, call.job, task);
  Backend backend = open_backend(world, call.gpu);
  const RunPlan plan = agree_on_plan(world, backend, task);
  if (folder) prepare_output(world, *folder);
  open_rank_logs(call, folder);
  print_notices(call, task, backend, plan);

  Evaluator evaluator(world, backend, task, plan);
  std::optional<ProgressBar> progress;
  if (shows_progress)
    progress.emplace(purpose == Purpose::generate ? "generating" : "evaluating", std::ssize(task.dataset.examples));
  const Evaluation evaluation = evaluator.evaluate([&](int64_t done) {
    log_progress(fmt::format("{} of {} rows", done, task.dataset.examples.size()));
    if (progress) progress->show(done);
  });
  const Json report = compile_report(world, task, evaluator, evaluation);
  if (!world.is_root()) return 0;

  const Json predictions = list_predictions(task, evaluation);
  const Json metrics = compute_metrics(task, evaluation, predictions);
  print_result(is_one_prompt ? texts_of(predictions.front()) : as_text(metrics));
  if (folder) write_results(*folder, task, predictions, report, metrics);
  return 0;
}

}  // namespace

int run_evaluate(const Invocation& call) { return run_task(call, Purpose::evaluate); }

int run_generate(const Invocation& call) { return run_task(call, Purpose::generate); }

}  // namespace partita
