#include <algorithm>
#include <cmath>

#include "comm/agreement.h"
#include "launcher/commands/bench/training_steps.h"
#include "launcher/commands/console.h"
#include "runtime/report/folder_contents.h"
#include "runtime/report/run_report.h"
#include "runtime/session/job_description.h"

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
  Measures measures;
};

Timing time_evaluation(LoadedModel& model, const CheckedJob& checked, int64_t steps, bool keeps_prompts) {
  const EvalSet& set = checked.evaluation;
  Timing timing{.rows = std::ssize(set.data.examples)};
  for (int64_t step = 0; step < steps; ++step) {
    if (!keeps_prompts) model.forget_prompts();  // or later steps would prefill nothing
    const Evaluation evaluation = model.evaluate(set);
    timing.seconds.push_back(evaluation.seconds);
    timing.work = report_work(set, evaluation);
  }
  return timing;
}

Timing time_training(World& world, LoadedModel& model, const CheckedJob& checked, int64_t steps) {
  Timing timing;
  for (const StepResult& result : take_training_steps(world, model, checked, steps)) {
    timing.measures.add(result.measures);
    timing.seconds.push_back(result.seconds);
    timing.rows = std::max(timing.rows, result.rows);
  }
  timing.work = report_work(checked.training_data, model.train_step());
  return timing;
}

}  // namespace

int run_bench(const Invocation& call) {
  World& world = call.world;
  const Job& job = call.job;
  const int ranks = world.placement().size;
  CheckedJob checked;
  int64_t warmup = 0;
  int64_t steps = 0;
  std::optional<std::filesystem::path> folder;
  check_together(world, [&] {
    warmup = job.bench.warmup.value();
    steps = job.bench.steps.value();
    folder = job.output.output_dir.stated();
    const JobOptions options = guess_options(job);
    checked = call.workload ? call.workload->make_job(job, ranks) : check_job(job, options, ranks);
  });
  const std::unique_ptr<LoadedModel> model = load_model(world, job, call.gpu, checked);
  std::optional<OutputFolder> output;
  if (folder) {
    folder = begin_one_result(world, *folder, describe_job("bench", job, checked, *model, ranks), kBenchFile, output);
  }
  announce(call, JobFacts::Command::bench, checked, *model, folder);

  const BackendUse use(model->backend());
  const bool keeps_prompts = call.workload && call.workload->keeps_prompts();
  const auto [seconds, rows, work, measures] = checked.engine.training
                                                   ? time_training(world, *model, checked, warmup + steps)
                                                   : time_evaluation(*model, checked, warmup + steps, keeps_prompts);
  const Layout& layout = model->engine().store().layout();
  Json report = report_runtime(world, model->engine(), model->plans());
  report.update(work);
  const MemoryInfo memory = model->backend().device->memory();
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
  if (checked.evaluation.generation() != nullptr) {
    result["tokens_per_second"] = std::round(report["tokens"]["generated"].get<double>() / median_of(timed));
  }
  if (call.gpu) result["gpu_in_use_gib"] = rounded(static_cast<double>(memory.total - memory.free) / 0x1p30);
  if (const Json means = measures.summary(); !is_supervised(job.method)) result["measures"] = means;
  result["report"] = report;
  print_result(as_text(result));
  if (output) output->write_results({{kBenchFile, as_text(result)}});
  return 0;
}

}  // namespace partita
