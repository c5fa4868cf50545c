#include "model/layers.h"

namespace partita {
namespace {

// A branch's first product.
void open(const Linear& linear, const BranchCall& call, LinearOp op) {
  op.input = call.input;
  op.norm = call.norm;
  linear.apply(call.stack.pass, call.lease, op);
}

// Its last, into the residual.
void close(const Linear& linear, const BranchCall& call, const Tensor& input) {
  linear.apply(call.stack.pass, call.lease, {.input = input, .output = call.residual, .accumulate = true});
}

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

std::vector<Linear::Part> up_parts(const MlpSpec& spec) {
  std::vector<Linear::Part> parts{{spec.up, spec.width}};
  if (spec.factor) parts.push_back({*spec.factor, spec.width});
  return parts;
}

void attend_to_source(StepAttentionOp& op, const Workspace& workspace, int block) {
  op.source = KeyValues::halves(workspace->source_caches[block]);
  op.source_starts = workspace->step.source_starts.slice_rows(0, op.output.rows);
  op.source_lengths = workspace->step.source_lengths.slice_rows(0, op.output.rows);
}

}  // namespace

SelfAttention::SelfAttention(const SelfAttentionSpec& spec, const Scope& scope, int64_t hidden)
    : heads_(spec.heads),
      query_key_value_(scope, input_parts(spec), hidden),
      output_(scope, {{spec.output, hidden}}, heads_.width()),
      query_norm_(scope.table, scope.prefix, spec.query_norm, heads_.size),
      key_norm_(scope.table, scope.prefix, spec.key_norm, heads_.size) {}

void SelfAttention::forward(const BranchCall& call) const {
  const auto& [pass, rows, causal, bias, rotary] = call.stack;
  const Workspace& workspace = pass.workspace;
  const int64_t count = call.residual.rows;
  const int64_t width = heads_.width();
  const Tensor projected = workspace->expanded.reshaped(count, width + 2 * heads_.key_width());
  const Tensor queries = projected.slice_cols(0, width);
  const Tensor keys_and_values = projected.slice_cols(width, 2 * heads_.key_width());
  const Tensor attended = workspace->mixed.reshaped(count, width);

  open(query_key_value_, call, {.output = projected});
  if (rotary) {
    RotaryOp op = *rotary;
    op.heads = heads_;
    op.vectors = projected.slice_cols(0, width + heads_.key_width());
    op.query_norm = query_norm_.bind(pass);
    op.key_norm = key_norm_.bind(pass);
    pass.kernels.rotate(op);
  }
  if (rows.kind == Rows::Kind::prompt) {
    pass.kernels.copy(keys_and_values, workspace->source_caches[call.block].slice_rows(0, count));
  }
  if (rows.kind == Rows::Kind::step) {
    StepAttentionOp op{.heads = heads_,
                       .bias = bias,
                       .queries = queries,
                       .output = attended,
                       .positions = rows.tokens.positions,
                       .fresh = KeyValues::halves(keys_and_values),
                       .cache = KeyValues::halves(workspace->step_caches[call.block]),
                       .capacity = workspace.limits().steps,
                       .owners = workspace->step.owners};
    if (workspace.sources_are_prompts()) attend_to_source(op, workspace, call.block);
    pass.kernels.attend_step(op);
  } else {
    const Sequences& sequences = rows.tokens.sequences;
    pass.kernels.attend(
        {heads_, bias, causal, sequences, sequences, queries, KeyValues::halves(keys_and_values), attended});
  }
  close(output_, call, attended);
}

CrossAttention::CrossAttention(const CrossAttentionSpec& spec, const Scope& scope, int64_t hidden)
    : heads_(spec.heads),
      query_(scope, {{spec.inputs.query, heads_.width()}}, hidden),
      output_(scope, {{spec.output, hidden}}, heads_.width()),
      source_unit_(scope.table.add_unit(scope.prefix + "source")),
      key_value_({scope.table, source_unit_, scope.prefix},
                 {{spec.inputs.key, heads_.width()}, {spec.inputs.value, heads_.width()}}, hidden) {}

void CrossAttention::project_source(const Pass& pass, int block) const {
  const int64_t tokens = pass.workspace->sources.ids.rows;
  key_value_.apply(pass, Lease(pass.parameters, source_unit_),
                   {.input = pass.workspace->source_features.slice_rows(0, tokens),
                    .output = pass.workspace->source_caches[block].slice_rows(0, tokens)});
}

void CrossAttention::forward(const BranchCall& call) const {
  const Pass& pass = call.stack.pass;
  const Rows& rows = call.stack.rows;
  const Tensor queries = pass.workspace->expanded.reshaped(call.residual.rows, heads_.width());
  const Tensor attended = pass.workspace->mixed.reshaped(call.residual.rows, heads_.width());

  open(query_, call, {.output = queries});
  if (rows.kind == Rows::Kind::step && rows.tokens.sequences.longest == 1) {
    StepAttentionOp op{.heads = heads_, .queries = queries, .output = attended};
    attend_to_source(op, pass.workspace, call.block);
    pass.kernels.attend_step(op);
  } else {
    // The beams of a source are one sequence of queries, so its keys are read once.
    pass.kernels.attend({heads_,
                         {},
                         /*causal=*/false,
                         rows.tokens.sequences,
                         pass.workspace->sources.sequences,
                         queries,
                         KeyValues::halves(pass.workspace->source_caches[call.block]),
                         attended});
  }
  close(output_, call, attended);
}

Mlp::Mlp(const MlpSpec& spec, const Scope& scope, int64_t hidden)
    : width_(spec.width),
      activation_(spec.activation),
      gated_(spec.factor.has_value()),
      up_(scope, up_parts(spec), hidden),
      down_(scope, {{spec.down, hidden}}, width_) {}

void Mlp::forward(const BranchCall& call) const {
  const Tensor activated = call.stack.pass.workspace->mixed.reshaped(call.residual.rows, width_);
  open(up_, call, {.output = activated, .activation = activation_, .gated = gated_});
  close(down_, call, activated);
}

}  // namespace partita
