#pragma once

#include <memory>
#include <optional>

#include "runtime/training/recipe.h"

namespace partita {

// A model whose shards stay in memory from call to call. Its memory is planned for a capacity, which grows to cover
// what calls have needed. A call within the capacity plans nothing, allocates nothing, and reuses its graphs.
//
// All that is not const is collective. The weights are read when they are first needed, under a BackendUse.
class LoadedModel final : public Policy {
 public:
  // `training` is the least that it keeps room for. A model that takes the place of `replaced` is planned for the
  // memory that that one had, which must then be gone before this one's weights are read.
  LoadedModel(World& world, std::optional<int> gpu, ModelWeights weights, EngineSettings settings, Capacity training,
              const LoadedModel* replaced = nullptr);

  // Sizes the set's batches, which the next methods need.
  void cut(EvalSet& set) override;
  // Makes sure that the plan covers the set, which may be empty. If it cannot, that is a Refusal and the plan stays.
  void reserve(const EvalSet& set) { reserve(set, {}, /*leaves_headroom=*/true); }
  // The same, for rows that the job itself names: no headroom is left for others.
  void reserve_exactly(const EvalSet& set) { reserve(set, {}, /*leaves_headroom=*/false); }
  // The same Refusal, with no change of plan.
  void require_room(const EvalSet& set);
  // The set must outlive the result, and the model takes no other work while that lives.
  std::shared_ptr<Evaluator> start_evaluation(const EvalSet& set, RowJournal* journal = nullptr);
  Evaluation evaluate(const EvalSet& set, const EvaluationCallbacks& callbacks = {}) override;
  // Later prompts then find none of the earlier ones in the KV cache.
  void forget_prompts() {
    if (generator_) generator_->forget_prompts();
  }

  // For steps on the job's own rows, or on others that need `needed`.
  TrainStep& train_step(const Capacity& needed = {}) override;
  Engine& engine_to_score(const Capacity& needed) override;
  // Under the present plan.
  Engine& engine();
  // Frees the weights, with whatever training has done to them.
  void unload();

  const Backend& backend() const { return backend_; }
  // Null until they are made.
  const MemoryPlan* plan() const { return plan_ ? &*plan_ : nullptr; }
  const Engine* existing_engine() const { return engine_ ? &*engine_ : nullptr; }
  TrainStep* existing_train_step() { return train_step_ ? &*train_step_ : nullptr; }
  // How many times it has planned.
  int64_t plans() const { return plans_; }
  int64_t spare_host_bytes() const { return planner_.value().spare_host_bytes(plan_.value().footprint); }

 private:
  const MemoryPlanner& planner();
  void reserve(const EvalSet& set, const Capacity& training, bool leaves_headroom);
  // Throws InputError if it does not fit.
  MemoryPlan plan_alone(const EvalSet& set, const Capacity& training) const;

  World& world_;
  ModelWeights weights_;
  EngineSettings settings_;
  Backend backend_;
  Capacity training_;                 // of the job's own rows
  std::optional<RankMemory> memory_;  // before anything was allocated
  bool may_form_groups_;              // not if that memory was measured without their buffers
  std::optional<MemoryPlanner> planner_;
  std::optional<MemoryPlan> plan_;
  int64_t plans_ = 0;
  bool engine_follows_plan_ = false;

  std::optional<Engine> engine_;
  std::optional<TrainStep> train_step_;
  std::optional<Generator> generator_;
  std::weak_ptr<Evaluator> running_;
};

}  // namespace partita
