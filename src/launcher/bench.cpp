#include <algorithm>
#include <cmath>

#include "launcher/console.h"
#include "runtime/output/folder_contents.h"
#include "runtime/results.h"
#include "session/job_description.h"

namespace partita {
namespace {

double rounded(double value) { return std::round(value * 100) / 100; }

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

struct Timing {
  std::vector<double> seconds;  // of each step
  int64_t rows = 0;
  Json work = Json::object();
};

Timing time_evaluation(ResidentModel& model, int64_t steps) {
  Timing timing{.rows = std::ssize(model.task().dataset.examples)};
  for (int64_t step = 0; step < steps; ++step) {
    const Evaluation evaluation = model.evaluate(model.own(), {});
    timing.seconds.push_back(evaluation.seconds);
    timing.work = report_work(model.task(), evaluation);
  }
  return timing;
}

Timing time_training(ResidentModel& model, int64_t steps) {
  Learner& learner = model.learner();
  Timing timing;
  for (int64_t step = 0; step < steps; ++step) {
    const StepResult result = learner.step(learner.scheduled_rate(steps));
    timing.seconds.push_back(result.seconds);
    timing.rows = std::max(timing.rows, result.rows);
  }
  timing.work = report_work(model.task(), learner.totals());
  return timing;
}

}  // namespace

int run_bench(const Invocation& call) {
  World& world = call.world;
  const LayeredSettings& job = call.job;
  Task task;
  int64_t warmup = 0;
  int64_t steps = 0;
  std::optional<std::filesystem::path> folder;
  check_together(world, [&] {
    warmup = job["warmup"].integer(0, 1'000'000).value_or(2);
    steps = job["steps"].integer(1, 1'000'000).value_or(5);
    folder = job["output_dir"].text();
    const int ranks = world.placement().size;
    const Purpose purpose = purpose_of(job);
    task = call.workload ? call.workload->make_task(job, ranks) : load_task(job, purpose, ranks);
  });
  ResidentModel model(world, job, call.gpu, std::move(task));
  std::optional<OutputFolder> output;
  if (folder) {
    OutputJob described = describe_job("bench", job, model, world.placement().size);
    described.only_result = kBenchFile;
    folder = begin_results_in(world, output.emplace(world, *folder, std::move(described)));
  }
  announce(call, model, folder);

  const BackendUse use(model.backend());
  const auto [seconds, rows, work] =
      (model.task().engine.training ? time_training : time_evaluation)(model, warmup + steps);
  const Layout& layout = model.engine()->store().layout();
  Json report = report_runtime(world, *model.engine());
  report.update(work);
  const MemoryInfo memory = model.backend().device->memory();
  if (!world.is_root()) return 0;

  const std::vector<double> timed(seconds.begin() + warmup, seconds.end());
  Json result{{"workload", call.subject},
              {"parameters", layout.model_bytes / size_of(layout.dtype)},
              {"rows", rows},
              {"median_ms", rounded(1e3 * median_of(timed))},
              {"min_ms", rounded(1e3 * *std::min_element(timed.begin(), timed.end()))},
              {"max_ms", rounded(1e3 * *std::max_element(timed.begin(), timed.end()))},
              {"first_step_s", rounded(seconds.front())},
              {"peak_gib", rounded(report["peak_memory_bytes"].get<double>() / 0x1p30)}};
  if (call.gpu) result["gpu_in_use_gib"] = rounded(static_cast<double>(memory.total - memory.free) / 0x1p30);
  result["report"] = report;
  print_result(as_text(result));
  if (output) output->write_results({{kBenchFile, as_text(result)}});
  return 0;
}

}  // namespace partita
