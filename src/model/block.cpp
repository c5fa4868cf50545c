#include "model/block.h"

namespace partita {
namespace {

SelfAttention layer_for(const SelfAttentionSpec& spec, const LayerScope& scope) { return {spec, scope}; }
CrossAttention layer_for(const CrossAttentionSpec& spec, const LayerScope& scope) { return {spec, scope}; }
Mlp layer_for(const MlpSpec& spec, const LayerScope& scope) { return {spec, scope}; }

// Where the stage's norm `index` leaves its output.
Tensor normed(const BranchCall& call, size_t index) {
  const int64_t rows = call.residual.rows;
  return call.stack.pass.workspace->normed.slice_rows(static_cast<int64_t>(index) * rows, rows);
}

}  // namespace

Block::Block(const BlockSpec& spec, int index, int64_t hidden, TableBuilder& table, DropoutSites& dropouts)
    : name_(spec.name), index_(index), unit_(table.add_unit(name_)) {
  const Scope weights{table, unit_, name_ + "."};
  for (const auto& [norms, branches, place] : spec.stages) {
    Stage& stage = stages_.emplace_back(Stage{place});
    for (const NormSpec& norm : norms) stage.norms.emplace_back(table, weights.prefix, norm, hidden);
    for (const BranchSpec& branch : branches) {
      stage.branches.push_back(std::visit(
          [&](const auto& layer) -> Branch {
            return layer_for(layer, {weights, hidden, dropouts});
          },
          branch));
      if (dropouts.joins_branches() && &branch != &branches.back()) continue;
      const auto rate =
          std::holds_alternative<MlpSpec>(branch) ? &DropoutRates::mlp_output : &DropoutRates::attention_output;
      stage.dropouts.resize(stage.branches.size(), dropouts.add(rate));
    }
  }
}

void Block::forward(const StackContext& stack, const Tensor& residual) const {
  const Lease lease(stack.pass.parameters, unit_);
  if (const auto input = kept_input(stack)) stack.pass.kernels.copy(residual, *input);
  run_stages({.stack = stack, .lease = lease, .block = index_, .residual = residual});
  if (stack.pass.observer) stack.pass.observer(name_, residual);
}

void Block::backward(const StackContext& stack, const Tensor& gradient) const {
  {
    const Lease lease(stack.pass.parameters, unit_);
    if (const auto input = kept_input(stack)) {
      run_stages({.stack = stack, .lease = lease, .block = index_, .residual = *input});
    }
    for (size_t stage = stages_.size(); stage-- > 0;) {
      backward(stages_[stage], stack.record->blocks[index_].stages[stage],
               {.stack = stack, .lease = lease, .block = index_, .residual = gradient});
    }
  }
  stack.pass.training->gradients.finish(unit_);
}

std::optional<Tensor> Block::kept_input(const StackContext& stack) const {
  const auto input = stack.record != nullptr ? stack.record->blocks[index_].input : std::nullopt;
  return input ? std::optional(input->slice_rows(0, stack.rows.tokens.ids.rows)) : std::nullopt;
}

void Block::run_stages(const BranchCall& call) const {
  const StackRecord* record = call.stack.record;
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    forward(stages_[stage], record != nullptr ? &record->blocks[index_].stages[stage] : nullptr, call);
  }
}

void Block::forward(const Stage& stage, const StageRecord* record, BranchCall call) {
  const Pass& pass = call.stack.pass;
  const auto run = [&](const Branch& branch) { std::visit([&](const auto& layer) { layer.forward(call); }, branch); };
  if (record == nullptr && stage.place == NormPlace::before && stage.branches.size() == 1) {
    call.input = call.residual;
    call.norm = stage.norms.front().bind(pass);
    run(stage.branches.front());
    return;
  }

  const auto normalize = [&] {
    for (size_t i = 0; i < stage.norms.size(); ++i) {
      pass.kernels.normalize(
          {call.residual, stage.norms[i].bind(pass), normed(call, i),
           /*updates_input=*/stage.place != NormPlace::before,
           record != nullptr && i == 0 ? record->norm_input.slice_rows(0, call.residual.rows) : Tensor()});
    }
  };
  if (stage.place != NormPlace::after) normalize();
  for (size_t i = 0; i < stage.branches.size(); ++i) {
    aim(call, stage, record, i);
    if (record != nullptr && stage.place == NormPlace::after) {
      pass.training->kernels.drop({.input = call.residual, .output = call.input});
    }
    run(stage.branches[i]);
  }
  if (stage.place == NormPlace::after) normalize();
}

void Block::backward(const Stage& stage, const StageRecord& record, BranchCall call) {
  const Pass& pass = call.stack.pass;
  const Tensor& gradient = call.residual;
  const Tensor input = record.norm_input.slice_rows(0, gradient.rows);
  const auto through_norm_in_place = [&] { stage.norms.front().backward(pass, {input, {}, gradient, gradient}); };
  // Only a sum over branches needs fp32.
  const auto normed_gradient = [&](size_t index) {
    const Tensor room = pass.training->tape->normed.slice_rows(static_cast<int64_t>(index) * gradient.rows, 0);
    return Tensor::dense(room.data, stage.branches.size() > stage.norms.size() ? DType::f32 : normed(call, 0).dtype,
                         gradient.rows, gradient.cols);
  };

  if (stage.place == NormPlace::after) through_norm_in_place();
  for (size_t i = 0; stage.place != NormPlace::after && i < stage.norms.size(); ++i) {
    pass.kernels.normalize({input, stage.norms[i].bind(pass), normed(call, i)});
  }
  for (size_t i = 0; i < stage.branches.size(); ++i) {
    aim(call, stage, &record, i);
    const BranchBackward branch =
        stage.place == NormPlace::before
            ? BranchBackward{call, normed_gradient(i % stage.norms.size()), i >= stage.norms.size()}
            : BranchBackward{call, gradient, /*accumulate=*/true};
    std::visit([&](const auto& layer) { layer.backward(branch); }, stage.branches[i]);
  }
  for (size_t i = 0; stage.place == NormPlace::before && i < stage.norms.size(); ++i) {
    stage.norms[i].backward(pass, {input, {}, normed_gradient(i), gradient, /*accumulate=*/true});
  }
  if (stage.place == NormPlace::replacing) through_norm_in_place();
}

void Block::aim(BranchCall& call, const Stage& stage, const StageRecord* record, size_t branch) {
  call.input = normed(call, branch % stage.norms.size());
  if (record == nullptr) return;
  if (stage.place == NormPlace::after) call.input = record->branch_input.slice_rows(0, call.residual.rows);
  call.record = &record->branches[branch];
  call.dropout = call.stack.bind(stage.dropouts[branch]);
}

void Block::project_source(const Pass& pass) const {
  if (const CrossAttention* cross = cross_attention()) cross->project_source(pass, index_);
}

void Block::project_source_backward(const Pass& pass) const {
  if (const CrossAttention* cross = cross_attention()) cross->project_source_backward(pass, index_);
}

const CrossAttention* Block::cross_attention() const {
  for (const Stage& stage : stages_) {
    if (const auto* cross = std::get_if<CrossAttention>(&stage.branches.front())) return cross;
  }
  return nullptr;
}

}  // namespace partita
