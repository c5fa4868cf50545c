#include "launcher/commands.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "io/files.h"
#include "runtime/progress.h"
#include "runtime/results.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

void print_notices(const Invocation& call, const Task& task, const Backend& backend, const RunPlan& plan) {
  if (!call.world.is_root()) return;
  const auto note = [](const std::string& text) { fmt::print(stderr, "partita: note: {}\n", text); };
  if (const auto unread = call.job.unread(); !unread.empty()) {
    note(fmt::format("these keys have no effect here: {}", fmt::join(unread, ", ")));
  }
  if (!task.engine.unused.empty()) {
    note(fmt::format("these DeepSpeed keys have no effect here: {}", fmt::join(task.engine.unused, ", ")));
  }
  if (task.dataset.cut_sources + task.dataset.cut_targets > 0) {
    note(fmt::format("of {} rows, {} are cut to max_source_length and {} to max_target_length",
                     task.dataset.examples.size(), task.dataset.cut_sources, task.dataset.cut_targets));
  }
  if (call.gpu && backend.sharers > 1) note(fmt::format("{} ranks share one GPU, which is slow", backend.sharers));
  for (const std::string& text : plan.notices) note(text);
}

// Better to learn now than after the work.
void prepare_output(World& world, const fs::path& folder) {
  check_together(world, [&] {
    if (!world.is_root()) return;
    try {
      fs::create_directories(folder);
      write_file_atomically(folder / ".partita-probe", "");
      fs::remove(folder / ".partita-probe");
    } catch (const fs::filesystem_error& error) {
      throw InputError("cannot create output_dir {}: {}; choose another", folder.string(), error.code().message());
    } catch (const Error& error) {
      throw InputError("{}; choose another output_dir", error.what());
    }
  });
}

std::string as_text(const Json& object) { return object.dump(2) + "\n"; }

void print_result(const Json& object) {
  fmt::print("{}", as_text(object));
  std::fflush(stdout);
}

double rounded(double value) { return std::round(value * 100) / 100; }

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace

void run_evaluate(const Invocation& call) {
  World& world = call.world;
  Task task;
  fs::path folder;
  bool shows_progress = false;
  check_together(world, [&] {
    folder = call.job["output_dir"].text().value_or("trainer_output");
    shows_progress = !call.job["disable_tqdm"].flag().value_or(false) && world.is_root();
    task = load_task(call.job);
  });
  Backend backend = open_backend(world, call.gpu);
  const RunPlan plan = agree_on_plan(world, backend, task);
  prepare_output(world, folder);
  print_notices(call, task, backend, plan);

  Evaluator evaluator(world, backend, task, plan);
  std::optional<ProgressBar> progress;
  if (shows_progress) progress.emplace(std::ssize(task.dataset.examples));
  const Evaluation evaluation = evaluator.evaluate([&](int64_t done) {
    if (progress) progress->show(done);
  });
  const Json report = compile_report(world, task, evaluator, evaluation);
  if (!world.is_root()) return;

  const Json predictions = list_predictions(task, evaluation);
  const Json metrics = compute_metrics(task, evaluation, predictions);
  print_result(metrics);
  std::string lines;
  for (const Json& row : predictions) lines += row.dump() + "\n";
  if (task.generation) write_file_atomically(folder / "predictions.jsonl", lines);
  write_file_atomically(folder / "report.json", as_text(report));
  write_file_atomically(folder / "metrics.json", as_text(metrics));
}

void run_bench(const Invocation& call, const std::string& name, const std::optional<Workload>& workload) {
  World& world = call.world;
  Task task;
  int64_t warmup = 0;
  int64_t steps = 0;
  std::optional<std::string> folder;
  check_together(world, [&] {
    warmup = call.job["warmup"].integer(0, 1'000'000).value_or(2);
    steps = call.job["steps"].integer(1, 1'000'000).value_or(5);
    folder = call.job["output_dir"].text();
    task = workload ? workload->make_task(call.job, world.placement().size) : load_task(call.job);
  });
  Backend backend = open_backend(world, call.gpu);
  const RunPlan plan = agree_on_plan(world, backend, task);
  if (folder) prepare_output(world, *folder);
  print_notices(call, task, backend, plan);

  Evaluator evaluator(world, backend, task, plan);
  Evaluation evaluation;
  std::vector<double> seconds;
  for (int64_t step = 0; step < warmup + steps; ++step) {
    evaluation = evaluator.evaluate([](int64_t) {});
    seconds.push_back(evaluation.seconds);
  }
  const MemoryInfo memory = backend.device->memory();
  const Json report = compile_report(world, task, evaluator, evaluation);
  if (!world.is_root()) return;

  const std::vector<double> timed(seconds.begin() + warmup, seconds.end());
  Json result{{"workload", name},
              {"parameters", plan.layout.model_bytes / size_of(plan.layout.dtype)},
              {"rows", evaluation.rows.size()},
              {"median_ms", rounded(1e3 * median_of(timed))},
              {"min_ms", rounded(1e3 * *std::min_element(timed.begin(), timed.end()))},
              {"max_ms", rounded(1e3 * *std::max_element(timed.begin(), timed.end()))},
              {"first_step_s", rounded(seconds.front())},
              {"peak_gib", rounded(report["peak_memory_bytes"].get<double>() / 0x1p30)}};
  if (call.gpu) result["gpu_in_use_gib"] = rounded(static_cast<double>(memory.total - memory.free) / 0x1p30);
  result["report"] = report;
  print_result(result);
  if (folder) write_file_atomically(fs::path(*folder) / "bench.json", as_text(result));
}

}  // namespace partita
