#include "launcher/console.h"
#include "runtime/verifier.h"

namespace partita {
namespace {

// Rounding alone stays well under these.
double default_tolerance(DType dtype) { return dtype == DType::f32 ? 1e-4 : dtype == DType::f16 ? 2e-2 : 1e-1; }

}  // namespace

int run_verify(const Invocation& call) {
  World& world = call.world;
  Task task;
  double tolerance = 0;
  std::filesystem::path reference;
  check_together(world, [&] {
    task = load_task(call.job, Purpose::verify);
    tolerance = call.job["tolerance"].number().value_or(default_tolerance(task.engine.dtype));
    if (tolerance < 0) call.job["tolerance"].refuse("it must be at least 0");
    reference = call.job["reference_model"].text().value_or(task.folder);
    if (!std::filesystem::is_directory(reference)) call.job["reference_model"].refuse("it must be a model's folder");
  });
  ResidentModel model(world, call.job, call.gpu, std::move(task));
  announce(call, model, std::nullopt);

  const BackendUse use(model.backend());
  const std::vector<Output> ours = collect_outputs(model.engine_for(model.own()), model.task());
  model.unload();  // before transformers loads its own weights
  std::vector<double> distances;
  check_together(world, [&] {
    if (world.is_root())
      distances = compare_with_transformers(ours, model.task(), model.own()->plan.value(), reference);
  });
  if (!world.is_root()) return 0;

  std::string table = fmt::format("{:<36}relative L2 distance from transformers in fp32\n", "output");
  std::string failure;
  for (size_t i = 0; i < ours.size(); ++i) {
    const bool agrees = distances[i] <= tolerance;
    table += fmt::format("{:<36}{:.2e}{}\n", ours[i].name, distances[i], agrees ? "" : "  departs");
    if (agrees || !failure.empty()) continue;
    failure = fmt::format("{} is the first to depart from transformers: by {:.2e}, and the tolerance is {:g}",
                          ours[i].name, distances[i], tolerance);
  }
  print_result(failure.empty() ? fmt::format("{}All are within {:g}.\n", table, tolerance) : table);
  if (!failure.empty()) print_error(failure);
  return failure.empty() ? 0 : 1;
}

}  // namespace partita
