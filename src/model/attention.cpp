#include "model/branch.h"

namespace partita {
namespace {

// All queries, then all keys, then all values.
std::vector<Linear::Part> input_parts(const SelfAttentionSpec& spec) {
  const int64_t width = spec.heads.width();
  const int64_t key_width = spec.heads.key_width();
  if (const auto* separate = std::get_if<SeparateProjections>(&spec.inputs)) {
    return {{separate->query, width}, {separate->key, key_width}, {separate->value, key_width}};
  }
  const auto& [all, groups] = std::get<FusedProjections>(spec.inputs);
  const int64_t outputs = width + 2 * key_width;
  std::vector<Linear::Part> parts;
  int64_t start = 0;
  for (const int64_t count : {width / groups, key_width / groups, key_width / groups}) {
    for (int group = 0; group < groups; ++group)
      parts.push_back({all, outputs, group * outputs / groups + start, count});
    start += count;
  }
  return parts;
}

void attend_to_source(StepAttentionOp& op, const Workspace& workspace, int block) {
  op.source = KeyValues::halves(workspace->source_caches[block]);
  op.source_starts = workspace->step.source_starts.slice_rows(0, op.output.rows);
  op.source_lengths = workspace->step.source_lengths.slice_rows(0, op.output.rows);
  op.longest_source = workspace.limits().longest - workspace.limits().steps;
}

// Where the branch's first product goes.
const Tensor& product_room(const BranchCall& call) {
  return call.record != nullptr ? call.record->product : call.stack.pass.workspace->expanded;
}

// Adds where the results go.
AttentionOp placed(AttentionOp op, const BranchCall& call, const Dropout& dropout) {
  const Tensor& room = call.record != nullptr ? call.record->attended : call.stack.pass.workspace->mixed;
  op.output = room.reshaped(op.queries.rows, op.queries.cols);
  op.dropout = call.stack.bind(dropout);
  if (call.record != nullptr) op.log_sums = call.record->log_sums.slice_rows(0, op.queries.rows);
  return op;
}

// A block's source cache has its gradient in the next block's cache, with which backward has finished.
Tensor cache_gradient(const Pass& pass, size_t block) {
  const std::vector<Tensor>& caches = pass.workspace->source_caches;
  const Tensor& room = block + 1 < caches.size() ? caches[block + 1] : pass.training->tape->source_cache;
  return room.slice_rows(0, pass.workspace->sources.ids.rows);
}

// Through the branch's last linear module and its attention.
void attend_backward(const Linear& output, const BranchCall& call, AttentionBackwardOp op) {
  const Pass& pass = call.stack.pass;
  const Tensor& attended = op.forward.output;
  op.output_gradient = pass.workspace->mixed.reshaped(attended.rows, attended.cols);
  op.scratch = pass.training->tape->attention_scratch;
  output.backward(pass, call.lease, attended, {closing_gradient(call), op.output_gradient});
  pass.kernels.attend_backward(op);
}

}  // namespace

SelfAttention::SelfAttention(const SelfAttentionSpec& spec, const LayerScope& scope)
    : heads_(spec.heads),
      query_key_value_(scope.weights, input_parts(spec), scope.hidden),
      output_(scope.weights, {{spec.output, scope.hidden}}, heads_.width()),
      query_norm_(scope.weights.table, scope.weights.prefix, spec.query_norm, heads_.size),
      key_norm_(scope.weights.table, scope.weights.prefix, spec.key_norm, heads_.size),
      dropout_(scope.dropouts.add(&DropoutRates::attention)) {}

SelfAttention::Projected SelfAttention::split(const Tensor& room, int64_t rows) const {
  const Tensor all = room.reshaped(rows, heads_.width() + 2 * heads_.key_width());
  return {all, all.slice_cols(0, heads_.width()), all.slice_cols(0, heads_.width() + heads_.key_width()),
          all.slice_cols(heads_.width(), 2 * heads_.key_width())};
}

RotaryOp SelfAttention::rotation(const StackContext& stack, const Projected& projected) const {
  RotaryOp op = stack.rotary.value();
  op.heads = heads_;
  op.vectors = projected.queries_and_keys;
  op.query_norm = query_norm_.bind(stack.pass);
  op.key_norm = key_norm_.bind(stack.pass);
  return op;
}

AttentionOp SelfAttention::attention(const BranchCall& call, const Projected& projected) const {
  const Sequences& sequences = call.stack.rows.tokens.sequences;
  return placed({heads_, call.stack.bias, call.stack.causal, sequences, sequences, projected.queries,
                 KeyValues::halves(projected.keys_and_values)},
                call, dropout_);
}

void SelfAttention::forward(const BranchCall& call) const {
  const Pass& pass = call.stack.pass;
  const Rows& rows = call.stack.rows;
  const Workspace& workspace = pass.workspace;
  const int64_t count = call.residual.rows;
  const Projected projected = split(product_room(call), count);
  const AttentionOp whole = attention(call, projected);

  open_branch(query_key_value_, call, {.output = projected.all});
  if (call.record != nullptr && query_norm_.exists()) {
    pass.kernels.copy(projected.queries_and_keys, call.record->unturned.slice_rows(0, count));
  }
  if (call.stack.rotary) pass.kernels.rotate(rotation(call.stack, projected));
  if (rows.kind == Rows::Kind::prompt) {
    pass.kernels.copy(projected.keys_and_values, workspace->source_caches[call.block].slice_rows(0, count));
  }
  if (rows.kind == Rows::Kind::step) {
    StepAttentionOp op{.heads = heads_,
                       .bias = whole.bias,
                       .queries = whole.queries,
                       .output = whole.output,
                       .positions = rows.tokens.positions,
                       .fresh = whole.memory,
                       .cache = KeyValues::halves(workspace->step_caches[call.block]),
                       .capacity = workspace.limits().steps,
                       .owners = workspace.step_owners()};
    if (workspace.sources_are_prompts()) attend_to_source(op, workspace, call.block);
    pass.kernels.attend_step(op);
  } else {
    pass.kernels.attend(whole);
  }
  close_branch(output_, call, whole.output);
}

void SelfAttention::backward(const BranchBackward& call) const {
  const BranchCall& forward = call.forward;
  const Pass& pass = forward.stack.pass;
  const int64_t count = forward.residual.rows;
  const Projected gradient = split(pass.workspace->expanded, count);
  attend_backward(output_, forward,
                  {.forward = attention(forward, split(forward.record->product, count)),
                   .query_gradient = gradient.queries,
                   .memory_gradient = KeyValues::halves(gradient.keys_and_values),
                   .bias_gradient = forward.stack.bias_gradient});
  if (forward.stack.rotary) {
    pass.training->kernels.rotate_backward({rotation(forward.stack, gradient),
                                            forward.record->unturned.slice_rows(0, count),
                                            query_norm_.weight_gradient(pass), key_norm_.weight_gradient(pass)});
  }
  open_branch_backward(query_key_value_, call, gradient.all);
}

CrossAttention::CrossAttention(const CrossAttentionSpec& spec, const LayerScope& scope)
    : heads_(spec.heads),
      query_(scope.weights, {{spec.inputs.query, heads_.width()}}, scope.hidden),
      output_(scope.weights, {{spec.output, scope.hidden}}, heads_.width()),
      source_unit_(scope.weights.table.add_unit(scope.weights.prefix + "source")),
      key_value_({scope.weights.table, source_unit_, scope.weights.prefix},
                 {{spec.inputs.key, heads_.width()}, {spec.inputs.value, heads_.width()}}, scope.hidden),
      dropout_(scope.dropouts.add(&DropoutRates::attention)) {}

void CrossAttention::project_source(const Pass& pass, int block) const {
  const int64_t tokens = pass.workspace->sources.ids.rows;
  key_value_.apply(pass, Lease(pass.parameters, source_unit_),
                   {.input = pass.workspace->source_features.slice_rows(0, tokens),
                    .output = pass.workspace->source_caches[block].slice_rows(0, tokens)});
}

void CrossAttention::project_source_backward(const Pass& pass, int block) const {
  const int64_t tokens = pass.workspace->sources.ids.rows;
  key_value_.backward(
      pass, Lease(pass.parameters, source_unit_), pass.workspace->source_features.slice_rows(0, tokens),
      {cache_gradient(pass, block), pass.training->tape->source_features.slice_rows(0, tokens), /*accumulate=*/true});
  pass.training->gradients.finish(source_unit_);
}

AttentionOp CrossAttention::attention(const BranchCall& call) const {
  const Workspace& workspace = call.stack.pass.workspace;
  return placed({heads_,
                 {},
                 /*causal=*/false,
                 call.stack.rows.tokens.sequences,
                 workspace->sources.sequences,
                 product_room(call).reshaped(call.residual.rows, heads_.width()),
                 KeyValues::halves(workspace->source_caches[call.block].slice_rows(0, workspace->sources.ids.rows))},
                call, dropout_);
}

void CrossAttention::forward(const BranchCall& call) const {
  const Pass& pass = call.stack.pass;
  const Rows& rows = call.stack.rows;
  const AttentionOp whole = attention(call);

  open_branch(query_, call, {.output = whole.queries});
  if (rows.kind == Rows::Kind::step && rows.tokens.sequences.longest == 1) {
    StepAttentionOp op{.heads = heads_, .queries = whole.queries, .output = whole.output};
    attend_to_source(op, pass.workspace, call.block);
    pass.kernels.attend_step(op);
  } else {
    // The beams of a source are one sequence of queries, so its keys are read once.
    pass.kernels.attend(whole);
  }
  close_branch(output_, call, whole.output);
}

void CrossAttention::backward(const BranchBackward& call) const {
  const Pass& pass = call.forward.stack.pass;
  const Tensor gradient = pass.workspace->expanded.reshaped(call.forward.residual.rows, heads_.width());
  attend_backward(output_, call.forward,
                  {.forward = attention(call.forward),
                   .query_gradient = gradient,
                   .memory_gradient = KeyValues::halves(cache_gradient(pass, call.forward.block))});
  open_branch_backward(query_, call, gradient);
}

}  // namespace partita
