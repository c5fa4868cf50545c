#pragma once

#include <unordered_map>

#include "runtime/training/recipe.h"

namespace partita {

// Direct preference optimization. The reference scores each answer once, when it is first needed.
class Dpo final : public Recipe {
 public:
  // The job's validation sets must outlive it.
  Dpo(RecipeParts parts, EvalSets evaluations)
      : parts_(std::move(parts)), settings_(parts_.settings.dpo.value()), evaluations_(std::move(evaluations)) {}

  void begin(const std::string& /*unfinished_work*/, const std::function<void()>& /*guard*/) override { precompute(); }
  StepResult take_step(RowOrder& order, DataPosition& position, const Moment& now) override {
    return learn(parts_.data.take(order.take(position)), own_capacity_, now);
  }
  StepResult take_step(const Dataset& rows, const Moment& now) override {
    return learn(rows, parts_.capacity_for(rows), now);
  }
  RecipeEvaluation evaluate(const EvalSet& set, const Moment& now) override;

 private:
  StepResult learn(const Dataset& data, const Capacity& needed, const Moment& now);
  // The reference's log-probability of each row.
  std::vector<double> reference_of(const Dataset& data, const Capacity& needed);
  void precompute();
  void score_unknown(const Dataset& data, const Capacity& needed);

  RecipeParts parts_;
  const DpoSettings& settings_;
  EvalSets evaluations_;
  Capacity own_capacity_ = parts_.capacity_for_own_rows();
  bool has_precomputed_ = false;
  std::unordered_map<uint64_t, double> known_;  // by the hash of an example's tokens; the same on every rank
};

}  // namespace partita
