#include "comm/agreement.h"
#include "launcher/commands/console.h"
#include "launcher/commands/verify/verifier.h"

namespace partita {
namespace {

// Rounding alone stays well under these.
double default_tolerance(DType dtype) { return dtype == DType::f32 ? 1e-4 : dtype == DType::f16 ? 2e-2 : 1e-1; }

// It needs no data, and then no tokenizer either: without a validation_file, it makes a row up.
CheckedJob job_to_verify(const Job& job) {
  const JobOptions options{.evaluation = {.may_generate = false}};
  if (job.data.validation_file) return check_job(job, options, /*ranks=*/1);
  CheckedJob checked{open_model_folder(job.model.model_name_or_path.value(), job.model)};
  read_settings(job, options, /*ranks=*/1, checked);
  const ModelSpec& spec = checked.folder.spec;
  const int64_t length = std::min<int64_t>(48, most_positions(spec));
  checked.evaluation.data = {{.has_loss = true},
                             {random_example(spec, job.general.seed.value(), spec.encoder ? length : 0, length)}};
  checked.weights = open_weights(checked.folder, job, /*trains=*/false);
  return checked;
}

}  // namespace

int run_verify(const Invocation& call) {
  World& world = call.world;
  CheckedJob checked;
  double tolerance = 0;
  std::filesystem::path reference;
  check_together(world, [&] {
    checked = job_to_verify(call.job);
    const VerifyKeys& keys = call.job.verify;
    tolerance = keys.tolerance.stated().value_or(default_tolerance(checked.engine.dtype));
    reference = keys.reference_model.stated().value_or(checked.weights_path());
    if (!std::filesystem::is_directory(reference)) keys.reference_model.refuse("it must be a model's folder");
  });
  const std::unique_ptr<LoadedModel> model = load_model(world, call.job, call.gpu, checked);
  announce(call, JobFacts::Command::verify, checked, *model, std::nullopt);

  const BackendUse use(model->backend());
  const std::vector<Output> ours = collect_outputs(model->engine(), checked.evaluation);
  model->unload();  // before transformers loads its own weights
  std::vector<double> distances;
  check_together(world, [&] {
    if (world.is_root()) distances = compare_with_transformers(ours, checked.evaluation, reference);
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
