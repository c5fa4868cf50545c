#include "model/stack.h"

namespace partita {
namespace {

SelfAttention layer_for(const SelfAttentionSpec& spec, const BlockScope& scope) { return {spec, scope}; }
CrossAttention layer_for(const CrossAttentionSpec& spec, const BlockScope& scope) { return {spec, scope}; }
Mlp layer_for(const MlpSpec& spec, const BlockScope& scope) { return {spec, scope}; }

}  // namespace

Stack::Stack(const StackSpec& spec, const ModelSpec& model, TableBuilder& table)
    : bias_table_(table.add_replicated(spec.positions.table, {spec.positions.buckets, spec.positions.heads})),
      final_norm_(table.add_replicated(spec.final_norm, {model.hidden})),
      epsilon_(model.norm_epsilon),
      causal_(spec.causal) {
  for (int index = 0; index < spec.blocks; ++index) {
    const std::string name = spec.block_prefix + std::to_string(index);
    const BlockScope scope{table, table.add_unit(name), name + ".", model.hidden};
    Block& block = blocks_.emplace_back(Block{scope.unit, {}});
    for (const StageSpec& stage : spec.stages) {
      block.stages.push_back(
          {table.add_replicated(scope.prefix + stage.norm, {model.hidden}),
           std::visit([&](const auto& branch) -> Branch { return layer_for(branch, scope); }, stage.branch)});
    }
  }
}

void Stack::forward(const Pass& pass, const Rows& rows, const Tensor& buckets, const Tensor& residual) const {
  const PositionBias bias{pass.parameters.replicated(bias_table_), buckets};
  for (size_t index = 0; index < blocks_.size(); ++index) {
    const Lease lease(pass.parameters, blocks_[index].unit);
    for (const Stage& stage : blocks_[index].stages) {
      const RmsNorm norm{pass.parameters.replicated(stage.norm), epsilon_};
      const StageCall call{pass, lease, rows, residual, norm, bias, causal_, static_cast<int>(index)};
      std::visit([&](const auto& branch) { branch.forward(call); }, stage.branch);
    }
  }
}

void Stack::project_source(const Pass& pass) const {
  for (size_t index = 0; index < blocks_.size(); ++index) {
    for (const Stage& stage : blocks_[index].stages) {
      const auto* cross = std::get_if<CrossAttention>(&stage.branch);
      if (cross != nullptr) cross->project_source(pass, static_cast<int>(index));
    }
  }
}

}  // namespace partita
