#include <algorithm>
#include <cmath>

#include "io/files.h"
#include "launcher/console.h"
#include "runtime/results.h"

namespace partita {
namespace {

double rounded(double value) { return std::round(value * 100) / 100; }

double median_of(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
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
    if (call.workload) {
      task = call.workload->make_task(job, world.placement().size);
    } else {
      const bool generates = !job["validation_file"] && (job["test_file"] || job["prompt"]);
      task = load_task(job, generates ? Purpose::generate : Purpose::evaluate);
    }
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
  if (!world.is_root()) return 0;

  const std::vector<double> timed(seconds.begin() + warmup, seconds.end());
  Json result{{"workload", call.subject},
              {"parameters", plan.layout.model_bytes / size_of(plan.layout.dtype)},
              {"rows", evaluation.rows.size()},
              {"median_ms", rounded(1e3 * median_of(timed))},
              {"min_ms", rounded(1e3 * *std::min_element(timed.begin(), timed.end()))},
              {"max_ms", rounded(1e3 * *std::max_element(timed.begin(), timed.end()))},
              {"first_step_s", rounded(seconds.front())},
              {"peak_gib", rounded(report["peak_memory_bytes"].get<double>() / 0x1p30)}};
  if (call.gpu) result["gpu_in_use_gib"] = rounded(static_cast<double>(memory.total - memory.free) / 0x1p30);
  result["report"] = report;
  print_result(as_text(result));
  if (folder) write_file_atomically(*folder / "bench.json", as_text(result));
  return 0;
}

}  // namespace partita
