#include "model/layers.h"

namespace partita {
namespace {

// A branch's first product, of the normed residual.
LinearOp opening(const StageCall& call, const Tensor& output) {
  return {.input = call.residual, .norm = call.norm, .output = output, .norm_scratch = call.pass.workspace->normed};
}

// Its last, into the residual.
LinearOp closing(const StageCall& call, const Tensor& input) {
  return {.input = input, .output = call.residual, .accumulate = true};
}

}  // namespace

SelfAttention::SelfAttention(const SelfAttentionSpec& spec, const BlockScope& scope)
    : heads_(spec.heads),
      query_key_value_(scope.table.add_matrix(
          scope.unit,
          {scope.prefix + spec.weights.query, scope.prefix + spec.weights.key, scope.prefix + spec.weights.value},
          heads_.width(), scope.hidden)),
      output_(scope.table.add_matrix(scope.unit, {scope.prefix + spec.weights.output}, scope.hidden, heads_.width())) {}

void SelfAttention::forward(const StageCall& call) const {
  const Workspace& workspace = call.pass.workspace;
  const int64_t width = heads_.width();
  const Tensor projected = workspace->expanded.reshaped(call.residual.rows, 3 * width);
  const Tensor attended = workspace->mixed.reshaped(call.residual.rows, width);
  const Tensor queries = projected.slice_cols(0, width);
  const Tensor keys = projected.slice_cols(width, width);
  const Tensor values = projected.slice_cols(2 * width, width);

  call.lease.linear(query_key_value_, opening(call, projected));
  if (const auto* sequences = std::get_if<Sequences>(&call.rows)) {
    call.pass.kernels.attend({heads_, call.bias, call.causal, *sequences, *sequences, queries, keys, values, attended});
  } else {
    const auto& step = std::get<StepInputs>(call.rows);
    const Tensor& cache = workspace->self_caches[call.block];
    call.pass.kernels.attend_step({.heads = heads_,
                                   .bias = call.bias,
                                   .key_starts = step.cache_starts,
                                   .key_counts = step.lengths,
                                   .queries = queries,
                                   .keys = cache.slice_cols(0, width),
                                   .values = cache.slice_cols(width, width),
                                   .new_keys = keys,
                                   .new_values = values,
                                   .output = attended});
  }
  call.lease.linear(output_, closing(call, attended));
}

CrossAttention::CrossAttention(const CrossAttentionSpec& spec, const BlockScope& scope)
    : heads_(spec.heads),
      query_(scope.table.add_matrix(scope.unit, {scope.prefix + spec.weights.query}, heads_.width(), scope.hidden)),
      output_(scope.table.add_matrix(scope.unit, {scope.prefix + spec.weights.output}, scope.hidden, heads_.width())),
      source_unit_(scope.table.add_unit(scope.prefix + "source")),
      key_value_(scope.table.add_matrix(source_unit_,
                                        {scope.prefix + spec.weights.key, scope.prefix + spec.weights.value},
                                        heads_.width(), scope.hidden)) {}

void CrossAttention::project_source(const Pass& pass, int block) const {
  const int64_t tokens = pass.workspace->sources.ids.rows;
  Lease(pass.parameters, source_unit_)
      .linear(key_value_, {.input = pass.workspace->encoded.slice_rows(0, tokens),
                           .output = pass.workspace->cross_caches[block].slice_rows(0, tokens)});
}

void CrossAttention::forward(const StageCall& call) const {
  const Workspace& workspace = call.pass.workspace;
  const int64_t width = heads_.width();
  const Tensor queries = workspace->expanded.reshaped(call.residual.rows, width);
  const Tensor attended = workspace->mixed.reshaped(call.residual.rows, width);
  const Tensor keys = workspace->cross_caches[call.block].slice_cols(0, width);
  const Tensor values = workspace->cross_caches[call.block].slice_cols(width, width);

  call.lease.linear(query_, opening(call, queries));
  if (const auto* sequences = std::get_if<Sequences>(&call.rows)) {
    call.pass.kernels.attend(
        {heads_, {}, /*causal=*/false, *sequences, workspace->sources.sequences, queries, keys, values, attended});
  } else {
    const auto& step = std::get<StepInputs>(call.rows);
    call.pass.kernels.attend_step({.heads = heads_,
                                   .key_starts = step.source_starts,
                                   .key_counts = step.source_lengths,
                                   .queries = queries,
                                   .keys = keys,
                                   .values = values,
                                   .output = attended});
  }
  call.lease.linear(output_, closing(call, attended));
}

Mlp::Mlp(const MlpSpec& spec, const BlockScope& scope)
    : width_(spec.width), activation_(spec.activation), gated_(spec.factor.has_value()) {
  std::vector<std::string> up_names{scope.prefix + spec.up};
  if (spec.factor) up_names.push_back(scope.prefix + *spec.factor);
  up_ = scope.table.add_matrix(scope.unit, up_names, width_, scope.hidden);
  down_ = scope.table.add_matrix(scope.unit, {scope.prefix + spec.down}, scope.hidden, width_);
}

void Mlp::forward(const StageCall& call) const {
  const Tensor activated = call.pass.workspace->mixed.reshaped(call.residual.rows, width_);
  LinearOp up = opening(call, activated);
  up.activation = activation_;
  up.gated = gated_;
  up.product_scratch = call.pass.workspace->expanded;
  call.lease.linear(up_, up);
  call.lease.linear(down_, closing(call, activated));
}

}  // namespace partita
