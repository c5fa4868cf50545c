#include "model/layers/block.h"

namespace partita {
namespace {

SelfAttention build(const SelfAttentionSpec& spec, const WeightScope& weights, StackScope& stack) {
  return {spec, weights, stack};
}
CrossAttention build(const CrossAttentionSpec& spec, const WeightScope& weights, StackScope& stack) {
  return {spec, weights, stack};
}
Mlp build(const MlpSpec& spec, const WeightScope& weights, StackScope& stack) { return {spec, weights, stack}; }

Experts build(const ExpertsSpec& spec, const WeightScope& weights, StackScope& stack) { return {spec, weights, stack}; }

// Where a branch leaves a result that is changed before it is added, or finds that result's gradient.
Tensor own_result(const BranchCall& call) {
  return call.stack.pass.scratch.selected.reshaped(call.residual.rows, call.residual.cols);
}

// Where the sublayer's norm `index` leaves its output.
Tensor normed(const BranchCall& call, size_t index) {
  const int64_t rows = call.residual.rows;
  return call.stack.pass.scratch.normed.slice_rows(static_cast<int64_t>(index) * rows, rows);
}

}  // namespace

Block::Block(const BlockSpec& spec, StackScope& stack) : name_(spec.name), unit_(stack.table.add_unit(name_)) {
  const WeightScope weights{stack.table, stack.buffers, unit_, name_ + ".", stack.rows()};
  for (const auto& [norms, branches, place, result_norm, result_scale] : spec.sublayers) {
    Sublayer& sublayer = sublayers_.emplace_back(
        Sublayer{place, {stack.table, weights.prefix, result_norm, stack.hidden, result_scale}});
    if (sublayer.result_norm.changes_values()) stack.buffers.need_sums(stack.hidden);
    stack.buffers.need_norms(std::ssize(norms));
    for (const NormSpec& norm : norms) sublayer.norms.emplace_back(stack.table, weights.prefix, norm, stack.hidden);
    for (const BranchSpec& branch : branches) {
      sublayer.branches.push_back(
          std::visit([&](const auto& layer) -> Branch { return build(layer, weights, stack); }, branch));
      if (stack.dropouts.joins_branches() && &branch != &branches.back()) continue;
      const auto rate = std::holds_alternative<MlpSpec>(branch) || std::holds_alternative<ExpertsSpec>(branch)
                            ? &DropoutRates::mlp_output
                            : &DropoutRates::attention_output;
      sublayer.dropouts.resize(sublayer.branches.size(), stack.dropouts.add(rate));
    }
  }
}

std::vector<Block::SavedSublayer> Block::take_saved(TapeScope& tape, int64_t hidden) const {
  std::vector<SavedSublayer> all;
  for (const Sublayer& sublayer : sublayers_) {
    SavedSublayer& saved = all.emplace_back(SavedSublayer{
        tape.take_norm_input(hidden), tape.take(tape.dtype, sublayer.place == NormPlace::after ? hidden : 0),
        tape.take_norm_input(sublayer.result_norm.exists() ? hidden : 0)});
    for (const Branch& branch : sublayer.branches) {
      std::visit([&](const auto& layer) { saved.branches.emplace_back(layer.take_saved(tape)); }, branch);
    }
  }
  return all;
}

void Block::forward(const StackContext& stack, const Tensor& residual, const Saved* saved) const {
  const Lease lease(stack.pass.parameters, unit_);
  if (saved != nullptr && saved->input) stack.pass.kernels.copy(residual, saved->input->slice_rows(0, residual.rows));
  run_sublayers({.stack = stack, .lease = lease, .residual = residual}, saved);
  if (stack.pass.observer) stack.pass.observer(name_, residual);
}

void Block::backward(const StackContext& stack, const Tensor& gradient, const Saved& saved) const {
  {
    const Lease lease(stack.pass.parameters, unit_);
    if (saved.input) {
      run_sublayers({.stack = stack, .lease = lease, .residual = saved.input->slice_rows(0, gradient.rows)}, &saved);
    }
    for (size_t i = sublayers_.size(); i-- > 0;) {
      sublayers_[i].backward({.stack = stack, .lease = lease, .residual = gradient}, saved.sublayers[i]);
    }
  }
  stack.pass.training->gradients->finish(unit_);
}

void Block::skip(const Pass& pass, bool is_backward) const {
  { const Lease lease(pass.parameters, unit_); }
  if (is_backward) pass.training->gradients->finish(unit_);
}

bool Block::is_shaped_as(const Block& other) const {
  return std::ranges::equal(sublayers_, other.sublayers_, {}, &Sublayer::kind, &Sublayer::kind);
}

void Block::run_sublayers(const BranchCall& call, const Saved* saved) const {
  for (size_t i = 0; i < sublayers_.size(); ++i) {
    sublayers_[i].forward(call, saved != nullptr ? &saved->sublayers[i] : nullptr);
  }
}

void Block::Sublayer::forward(BranchCall call, const SavedSublayer* saved) const {
  const Pass& pass = call.stack.pass;
  const auto run = [&](size_t i) {
    BranchCall own = call;
    own.replaces = result_norm.changes_values();
    if (own.replaces) own.residual = own_result(call);
    const auto run_layer = [&]<typename Layer>(const Layer& layer) {
      layer.forward(own, saved != nullptr ? &std::get<typename Layer::Saved>(saved->branches[i]) : nullptr);
    };
    std::visit(run_layer, branches[i]);
    if (!own.replaces) return;
    pass.kernels.normalize({.input = own.residual,
                            .norm = result_norm.bind(pass),
                            .output = call.residual,
                            .kept_input = saved != nullptr ? saved->result.slice_rows(0, call.residual.rows) : Tensor(),
                            .accumulate = true});
  };
  if (saved == nullptr && place == NormPlace::before && branches.size() == 1) {
    call.input = call.residual;
    call.norm = norms.front().bind(pass);
    run(0);
    return;
  }

  const auto normalize = [&] {
    for (size_t i = 0; i < norms.size(); ++i) {
      pass.kernels.normalize(
          {call.residual, norms[i].bind(pass), normed(call, i),
           /*updates_input=*/place != NormPlace::before,
           saved != nullptr && i == 0 ? saved->norm_input.slice_rows(0, call.residual.rows) : Tensor()});
    }
  };
  if (place != NormPlace::after) normalize();
  for (size_t i = 0; i < branches.size(); ++i) {
    select_branch(i, saved, call);
    if (saved != nullptr && place == NormPlace::after) pass.training->kernels.cast(call.residual, call.input);
    run(i);
  }
  if (place == NormPlace::after) normalize();
}

void Block::Sublayer::backward(BranchCall call, const SavedSublayer& saved) const {
  const Pass& pass = call.stack.pass;
  const Tensor gradient = call.residual;
  const Tensor input = saved.norm_input.slice_rows(0, gradient.rows);
  const auto through_norm_in_place = [&] { norms.front().backward(pass, {input, {}, gradient, gradient}); };
  // Only a sum over branches needs fp32.
  const auto normed_gradient = [&](size_t index) {
    const Tensor start = pass.training->scratch.normed.slice_rows(static_cast<int64_t>(index) * gradient.rows, 0);
    return Tensor::dense(start.data, branches.size() > norms.size() ? DType::f32 : normed(call, 0).dtype, gradient.rows,
                         gradient.cols);
  };

  if (place == NormPlace::after) through_norm_in_place();
  for (size_t i = 0; place != NormPlace::after && i < norms.size(); ++i) {
    pass.kernels.normalize({input, norms[i].bind(pass), normed(call, i)});
  }
  if (result_norm.changes_values()) {
    call.residual = own_result(call);
    result_norm.backward(
        pass,
        {result_norm.exists() ? saved.result.slice_rows(0, gradient.rows) : gradient, {}, gradient, call.residual});
  }
  for (size_t i = 0; i < branches.size(); ++i) {
    select_branch(i, &saved, call);
    const BranchBackward branch = place == NormPlace::before
                                      ? BranchBackward{call, normed_gradient(i % norms.size()), i >= norms.size()}
                                      : BranchBackward{call, gradient, /*accumulate=*/true};
    const auto run_layer = [&]<typename Layer>(const Layer& layer) {
      layer.backward(branch, std::get<typename Layer::Saved>(saved.branches[i]));
    };
    std::visit(run_layer, branches[i]);
  }
  for (size_t i = 0; place == NormPlace::before && i < norms.size(); ++i) {
    norms[i].backward(pass, {input, {}, normed_gradient(i), gradient, /*accumulate=*/true});
  }
  if (place == NormPlace::replacing) through_norm_in_place();
}

void Block::Sublayer::select_branch(size_t branch, const SavedSublayer* saved, BranchCall& call) const {
  const bool saves_input = saved != nullptr && place == NormPlace::after;
  call.input =
      saves_input ? saved->branch_input.slice_rows(0, call.residual.rows) : normed(call, branch % norms.size());
  call.dropout = call.stack.bind(dropouts[branch]);
}

const CrossAttention* Block::cross_attention() const {
  for (const Sublayer& sublayer : sublayers_) {
    if (const auto* cross = std::get_if<CrossAttention>(&sublayer.branches.front())) return cross;
  }
  return nullptr;
}

}  // namespace partita
