#include "runtime/session/loaded_model.h"

#include "comm/agreement.h"
#include "runtime/engine/group_choice.h"
#include "runtime/evaluation/batch_sizes.h"

namespace partita {

LoadedModel::LoadedModel(World& world, std::optional<int> gpu, ModelWeights weights, EngineSettings settings,
                         Capacity training, const LoadedModel* replaced)
    : world_(world),
      weights_(std::move(weights)),
      settings_(std::move(settings)),
      backend_(open_backend(world, gpu, settings_.training.has_value())),
      training_(std::move(training)),
      memory_(replaced != nullptr ? replaced->memory_ : std::nullopt),
      may_form_groups_(!memory_ || replaced->backend_.group.world) {}

const MemoryPlanner& LoadedModel::planner() {
  if (planner_) return *planner_;
  check_together(world_, [&] {
    if (settings_.dtype != DType::bf16 || backend_.device->computes_in_bf16()) return;
    throw InputError("{} cannot compute in bf16; use fp16, or set bf16 to false for fp32", backend_.device->name());
  });
  const Model& model = *weights_.model;
  const RankMemory before = memory_ ? *memory_ : least_share_of_memory(world_, backend_);
  const int groups =
      may_form_groups_
          ? read_together(world_,
                          [&] { return choose_groups(model, settings_, world_.placement(), before, training_); })
          : 1;
  backend_.form_groups(world_, groups);
  if (!memory_) memory_ = groups > 1 ? least_share_of_memory(world_, backend_) : before;
  return planner_.emplace(model, settings_, world_.placement(), memory_.value(), groups);
}

void LoadedModel::cut(EvalSet& set) {
  if (set.empty()) return;
  const MemoryPlanner& own = planner();
  check_together(world_, [&] { size_batches(set, own, training_); });
}

MemoryPlan LoadedModel::plan_alone(const EvalSet& set, const Capacity& training) const {
  const MemoryPlanner& own = planner_.value();
  MemoryPlan plan = own.plan(covering(training, capacity_for(set, set.limits, own)));
  require_room_for_logits(set, plan, own);
  if (plan.shortfall) throw InputError("{}", *plan.shortfall);
  return plan;
}

void LoadedModel::require_room(const EvalSet& set) {
  ++plans_;
  check_together(world_, [&] { plan_alone(set, training_); });
}

void LoadedModel::reserve(const EvalSet& set, const Capacity& training, bool leaves_headroom) {
  if (!running_.expired())
    throw Error("the model is in the middle of a batch, so a function that it calls cannot use it");
  if (set.empty() && !settings_.training) return;
  const MemoryPlanner& own = planner();
  const Capacity all_training = covering(training_, training);
  const Capacity before = plan_ ? plan_->capacity : Capacity();
  // The search is laid out for all of the engine's inference limits.
  const auto with_set = [&](const Capacity& capacity) {
    return covering(capacity, capacity_for(set, covering(capacity.inference, set.limits), own));
  };
  const Capacity grown = with_set(covering(before, all_training));
  const bool decodes = set.generation() != nullptr && !set.empty();
  if (plan_ && grown == before) return;

  ++plans_;
  plan_ = read_together(world_, [&] {
    MemoryPlan alone = plan_alone(set, all_training);
    if (!backend_.disks) backend_.disks = open_disks(settings_.offload, alone.footprint);
    // Room for earlier and later calls too, unless this call would pay for it.
    for (const Capacity& capacity : {leaves_headroom ? with_set(with_headroom(grown, before)) : grown, grown}) {
      if (capacity == alone.capacity) break;
      MemoryPlan roomy = own.plan(capacity);
      if (capacity != grown && roomy.tape.recomputed_blocks > alone.tape.recomputed_blocks) continue;
      if (!roomy.shortfall && (!decodes || roomy.decoding.strategy == alone.decoding.strategy)) return roomy;
    }
    return alone;
  });
  engine_follows_plan_ = false;
}

Engine& LoadedModel::engine() {
  const MemoryPlan& plan = plan_.value();
  if (!engine_) {
    engine_.emplace(backend_, *weights_.model, *weights_.reader, plan, &weights_.reference_reader());
  } else if (!engine_follows_plan_) {
    if (!engine_->keeps_buffers_under(plan)) generator_.reset();
    engine_->follow(plan);
  }
  engine_follows_plan_ = true;
  return *engine_;
}

std::shared_ptr<Evaluator> LoadedModel::start_evaluation(const EvalSet& set, RowJournal* journal) {
  reserve(set);
  Engine& own = engine();
  const bool generates = set.generation() != nullptr;
  if (generates && !generator_) generator_.emplace(world_, own);
  auto evaluator = std::make_shared<Evaluator>(world_, own, generates ? &generator_.value() : nullptr, set, journal);
  running_ = evaluator;
  return evaluator;
}

Evaluation LoadedModel::evaluate(const EvalSet& set, const EvaluationCallbacks& callbacks) {
  const std::shared_ptr<Evaluator> evaluator = start_evaluation(set);
  while (!evaluator->is_done()) evaluator->run_round(callbacks);
  return evaluator->finish();
}

TrainStep& LoadedModel::train_step(const Capacity& needed) {
  reserve({}, needed, /*leaves_headroom=*/true);
  Engine& own = engine();
  TrainStep& step =
      train_step_ ? *train_step_ : train_step_.emplace(world_, backend_, own, weights_, settings_.training.value());
  step.set_limits(covering(training_, needed).training);
  return step;
}

Engine& LoadedModel::engine_to_score(const Capacity& needed) {
  reserve({}, {.passes = needed.passes, .inference = needed.inference}, /*leaves_headroom=*/true);
  return engine();
}

void LoadedModel::unload() {
  generator_.reset();
  train_step_.reset();
  engine_.reset();
}

}  // namespace partita
