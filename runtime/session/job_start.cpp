#include "runtime/session/job_start.h"

#include <fmt/ranges.h>

#include "comm/agreement.h"
#include "runtime/engine/adapted_weights.h"
#include "runtime/engine/weight_digest.h"
#include "runtime/report/job_record.h"
#include "runtime/session/same_job.h"

namespace partita {

std::unique_ptr<LoadedModel> load_model(World& world, const Job& job, std::optional<int> gpu, CheckedJob& checked,
                                        const LoadedModel* replaced) {
  require_same_job(world, job, checked);
  const std::optional<TrainingSettings>& settings = checked.engine.training;
  if (!checked.folder.path.empty()) {  // a workload is never saved
    ModelWeights& weights = checked.weights;
    check_base(world, checked.folder, settings.has_value(), weights);
    if (settings && settings->needs_reference()) {
      checked.reference_digest =
          weights.is_reference_the_base
              ? "the base"
              : digest_of_weights(world, weights.reference_reader(), weights.model->parameters().without_frozen());
    }
  }
  Capacity training = read_together(world, [&] { return checked.training_capacity(world.placement().size); });
  auto model =
      std::make_unique<LoadedModel>(world, gpu, checked.weights, checked.engine, std::move(training), replaced);
  const std::vector<EvalSet*> sets = checked.sets_to_size();
  for (EvalSet* set : sets) model->cut(*set);
  if (sets.empty()) model->reserve_exactly({});
  for (const EvalSet* set : sets) model->reserve_exactly(*set);
  return model;
}

void add_job_notices(World& world, const CheckedJob& checked, const LoadedModel& model, Notices& notices) {
  if (!checked.engine.unused.empty()) {
    notices.add(fmt::format("these DeepSpeed keys have no effect here: {}", fmt::join(checked.engine.unused, ", ")));
  }
  if (const auto record = checked.engine.training ? std::nullopt : JobRecord::read(checked.folder.path);
      record && record->history && !record->has_model) {
    notices.add(fmt::format("the last training job in {} has not finished, so the model there may be from before it",
                            checked.folder.path.string()));
  }
  notices.add_rows(checked.training_data, "training ");
  if (const ModelSpec& spec = checked.weights.model->spec(); spec.vocabulary > spec.stored_vocabulary) {
    notices.add(
        fmt::format("the vocabulary grows from the checkpoint's {} entries to the tokenizer's {}; each new row is the "
                    "mean of the old",
                    spec.stored_vocabulary, spec.vocabulary));
  }
  const Backend& backend = model.backend();
  if (const int64_t sharers = backend.device->kind() != "cpu" ? world.maximum(backend.sharers) : 1; sharers > 1) {
    notices.add(fmt::format("{} ranks share one GPU, which is slow", sharers));
  }
  for (const EvalSet* set : checked.evaluations()) {
    notices.add_rows(set->data);
    notices.add(set->batch_notice);
  }
  if (const MemoryPlan* plan = model.plan()) notices.add_all(plan->notices);
}

}  // namespace partita
