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

template <typename Body>
void for_each_attention(std::vector<Block::SavedSublayer>& sublayers, Body body) {
  for (Block::SavedSublayer& sublayer : sublayers) {
    for (auto& branch : sublayer.branches) {
      if (auto* self = std::get_if<SelfAttention::Saved>(&branch)) body(*self);
      if (auto* cross = std::get_if<CrossAttention::Saved>(&branch)) body(*cross);
    }
  }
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

std::vector<Tensor*> Block::Saved::checkpoint() {
  std::vector<Tensor*> tensors{&input.value()};
  for_each_attention(sublayers, [&](SavedAttention& attention) {
    if (attention.is_in_checkpoint) tensors.insert(tensors.end(), {&attention.attended, &attention.log_sums});
  });
  return tensors;
}

Block::Saved Block::take_saved(TapeScope& tape, int64_t hidden) const {
  Saved all;
  for (const Sublayer& sublayer : sublayers_) {
    SavedSublayer& saved = all.sublayers.emplace_back(
        SavedSublayer{.norm_input = tape.take_norm_input(hidden),
                      .result = tape.take_norm_input(sublayer.result_norm.exists() ? hidden : 0)});
    for (size_t i = 0; i < sublayer.norms.size(); ++i) saved.branch_inputs.push_back(tape.take(tape.dtype, hidden));
    for (const Branch& branch : sublayer.branches) {
      std::visit([&](const auto& layer) { saved.branches.emplace_back(layer.take_saved(tape)); }, branch);
    }
  }
  return all;
}

Block::Saved Block::take_checkpoint(Arena& arena, const Saved& lender, bool with_attention) {
  Saved saved{lender.sublayers, lender.sublayers.front().norm_input};
  saved.input->dtype = DType::f32;
  for_each_attention(saved.sublayers, [&](SavedAttention& attention) { attention.is_in_checkpoint = with_attention; });
  for (Tensor* tensor : saved.checkpoint()) *tensor = arena.take(tensor->dtype, tensor->rows, tensor->cols);
  return saved;
}

void Block::forward(const StackContext& stack, const Tensor& residual, const Saved* saved) const {
  const Lease lease(stack.pass.parameters, unit_);
  const bool is_recomputed = saved != nullptr && saved->input;
  if (is_recomputed) stack.pass.kernels.copy(residual, saved->input->slice_rows(0, residual.rows));
  run_sublayers({.stack = stack,
                 .lease = lease,
                 .residual = residual,
                 .keeping = is_recomputed ? Keeping::checkpoint : Keeping::all},
                saved);
  if (stack.pass.observer) stack.pass.observer(name_, residual);
}

bool Block::backward(const StackContext& stack, const Tensor& gradient, const Saved& saved, bool is_narrowed,
                     const Block* earlier) const {
  {
    const Lease lease(stack.pass.parameters, unit_);
    if (saved.input) {
      run_sublayers({.stack = stack,
                     .lease = lease,
                     .residual = saved.input->slice_rows(0, gradient.rows),
                     .keeping = Keeping::replay},
                    &saved);
    }
    for (size_t i = sublayers_.size(); i-- > 0;) {
      const Sublayer* next = i > 0 ? &sublayers_[i - 1] : earlier != nullptr ? &earlier->sublayers_.back() : nullptr;
      is_narrowed = sublayers_[i].backward({.stack = stack, .lease = lease, .residual = gradient}, saved.sublayers[i],
                                           is_narrowed, next);
    }
  }
  stack.pass.training->gradients->finish(unit_);
  return is_narrowed;
}

void Block::skip(const Pass& pass, bool is_backward) const {
  { const Lease lease(pass.parameters, unit_); }
  if (is_backward) pass.training->gradients->finish(unit_);
}

bool Block::is_shaped_as(const Block& other) const {
  return std::ranges::equal(sublayers_, other.sublayers_, {}, &Sublayer::kind, &Sublayer::kind);
}

void Block::run_sublayers(BranchCall call, const Saved* saved) const {
  for (size_t i = 0; i < sublayers_.size(); ++i) {
    call.needs_result = call.keeping != Keeping::replay || i + 1 < sublayers_.size() || !sublayers_[i].only_adds();
    sublayers_[i].forward(call, saved != nullptr ? &saved->sublayers[i] : nullptr);
  }
}

void Block::Sublayer::forward(BranchCall call, const SavedSublayer* saved) const {
  const Pass& pass = call.stack.pass;
  const int64_t rows = call.residual.rows;
  const bool keeps = saved != nullptr && call.keeping != Keeping::checkpoint;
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
                            .kept_input = keeps ? saved->result.slice_rows(0, rows) : Tensor(),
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
      pass.kernels.normalize({call.residual, norms[i].bind(pass),
                              saved != nullptr && place != NormPlace::after
                                  ? saved->branch_inputs[i].slice_rows(0, rows)
                                  : normed(call, i),
                              /*updates_input=*/place != NormPlace::before,
                              keeps && i == 0 ? saved->norm_input.slice_rows(0, rows) : Tensor()});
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

bool Block::Sublayer::backward(BranchCall call, const SavedSublayer& saved, bool is_narrowed,
                               const Sublayer* earlier) const {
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
  if (result_norm.changes_values()) {
    call.residual = own_result(call);
    result_norm.backward(
        pass,
        {result_norm.exists() ? saved.result.slice_rows(0, gradient.rows) : gradient, {}, gradient, call.residual});
  }
  for (size_t i = 0; i < branches.size(); ++i) {
    select_branch(i, &saved, call);
    BranchBackward branch = place == NormPlace::before
                                ? BranchBackward{call, normed_gradient(i % norms.size()), i >= norms.size()}
                                : BranchBackward{call, gradient, /*accumulate=*/true};
    branch.is_narrowed = is_narrowed && i == 0;
    const auto run_layer = [&]<typename Layer>(const Layer& layer) {
      layer.backward(branch, std::get<typename Layer::Saved>(saved.branches[i]));
    };
    std::visit(run_layer, branches[i]);
  }
  const bool narrows = place == NormPlace::before && earlier != nullptr && earlier->only_adds();
  for (size_t i = 0; place == NormPlace::before && i < norms.size(); ++i) {
    NormBackwardOp op{input, {}, normed_gradient(i), gradient, /*accumulate=*/true};
    if (narrows && i + 1 == norms.size()) {
      op.narrow_gradient = pass.training->narrow_room(gradient);
      op.dropout = call.stack.bind(earlier->dropouts.front());
    }
    norms[i].backward(pass, op);
  }
  if (place == NormPlace::replacing) through_norm_in_place();
  return narrows;
}

void Block::Sublayer::select_branch(size_t branch, const SavedSublayer* saved, BranchCall& call) const {
  const size_t norm = branch % norms.size();
  call.input = saved != nullptr ? saved->branch_inputs[norm].slice_rows(0, call.residual.rows) : normed(call, norm);
  call.dropout = call.stack.bind(dropouts[branch]);
}

const CrossAttention* Block::cross_attention() const {
  for (const Sublayer& sublayer : sublayers_) {
    if (const auto* cross = std::get_if<CrossAttention>(&sublayer.branches.front())) return cross;
  }
  return nullptr;
}

}  // namespace partita
