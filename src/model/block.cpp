#include "model/block.h"

namespace partita {
namespace {

SelfAttention layer_for(const SelfAttentionSpec& spec, const Scope& scope, int64_t hidden) {
  return {spec, scope, hidden};
}
CrossAttention layer_for(const CrossAttentionSpec& spec, const Scope& scope, int64_t hidden) {
  return {spec, scope, hidden};
}
Mlp layer_for(const MlpSpec& spec, const Scope& scope, int64_t hidden) { return {spec, scope, hidden}; }

}  // namespace

Block::Block(const BlockSpec& spec, int index, int64_t hidden, TableBuilder& table)
    : name_(spec.name), index_(index), unit_(table.add_unit(name_)) {
  const Scope scope{table, unit_, name_ + "."};
  for (const auto& [norms, branches, place] : spec.stages) {
    Stage& stage = stages_.emplace_back(Stage{place});
    for (const NormSpec& norm : norms) stage.norms.emplace_back(table, scope.prefix, norm, hidden);
    for (const BranchSpec& branch : branches) {
      stage.branches.push_back(
          std::visit([&](const auto& layer) -> Branch { return layer_for(layer, scope, hidden); }, branch));
    }
  }
}

void Block::forward(const StackContext& stack, const Tensor& residual) const {
  const Lease lease(stack.pass.parameters, unit_);
  for (const Stage& stage : stages_)
    forward(stage, {.stack = stack, .lease = lease, .block = index_, .residual = residual});
  if (stack.pass.observer) stack.pass.observer(name_, residual);
}

void Block::forward(const Stage& stage, BranchCall call) const {
  const Pass& pass = call.stack.pass;
  const int64_t rows = call.residual.rows;
  const auto run = [&](const Branch& branch) { std::visit([&](const auto& layer) { layer.forward(call); }, branch); };
  if (stage.place == NormPlace::before && stage.branches.size() == 1) {
    call.input = call.residual;
    call.norm = stage.norms.front().bind(pass);
    run(stage.branches.front());
    return;
  }

  const auto normed = [&](size_t index) { return pass.workspace->normed.slice_rows(index * rows, rows); };
  const auto normalize = [&] {
    for (size_t i = 0; i < stage.norms.size(); ++i) {
      pass.kernels.normalize({call.residual, stage.norms[i].bind(pass), normed(i), stage.place != NormPlace::before});
    }
  };
  if (stage.place != NormPlace::after) normalize();
  for (size_t i = 0; i < stage.branches.size(); ++i) {
    call.input = normed(i % stage.norms.size());
    run(stage.branches[i]);
  }
  if (stage.place == NormPlace::after) normalize();
}

void Block::project_source(const Pass& pass) const {
  for (const Stage& stage : stages_) {
    if (const auto* cross = std::get_if<CrossAttention>(&stage.branches.front())) cross->project_source(pass, index_);
  }
}

}  // namespace partita
