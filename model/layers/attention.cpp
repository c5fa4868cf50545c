#include "model/layers/attention.h"

namespace partita {
namespace {

// All queries, then all keys, then all values.
std::vector<LinearPart> input_parts(const SelfAttentionSpec& spec) {
  const int64_t width = spec.heads.width();
  const int64_t key_width = spec.heads.key_width();
  if (const auto* separate = std::get_if<SeparateProjections>(&spec.inputs)) {
    return {{separate->query, width}, {separate->key, key_width}, {separate->value, key_width}};
  }
  const auto& [all, groups] = std::get<FusedProjections>(spec.inputs);
  const int64_t outputs = width + 2 * key_width;
  std::vector<LinearPart> parts;
  int64_t start = 0;
  for (const int64_t count : {width / groups, key_width / groups, key_width / groups}) {
    for (int group = 0; group < groups; ++group)
      parts.push_back({all, outputs, group * outputs / groups + start, count});
    start += count;
  }
  return parts;
}

SavedAttention take_attention(TapeScope& tape, const Heads& heads, int64_t projected_width, int max_distance) {
  tape.attention_scratch = std::max(
      tape.attention_scratch, AttentionBackwardOp::scratch_size(heads, max_distance, tape.sequences, tape.tokens));
  return {tape.take(tape.dtype, projected_width), tape.take(tape.dtype, heads.width()),
          tape.take(DType::f32, heads.count)};
}

// Where the branch's first matmul writes: on the tape in training, and otherwise in scratch.
const Tensor& projected_memory(const BranchCall& call, const SavedAttention* saved) {
  return saved != nullptr ? saved->projected : call.stack.pass.scratch.projected;
}

// Fills in the operation's dropout, and where its results go.
AttentionOp with_outputs(AttentionOp op, const BranchCall& call, const SavedAttention* saved, const Dropout& dropout) {
  const Tensor& memory = saved != nullptr ? saved->attended : call.stack.pass.scratch.mixed;
  op.output = memory.reshaped(op.queries.rows, op.queries.cols);
  op.dropout = call.stack.bind(dropout);
  if (saved != nullptr) op.log_sums = saved->log_sums.slice_rows(0, op.queries.rows);
  return op;
}

bool has_attended(const BranchCall& call, const SavedAttention* saved) {
  return call.keeping == Keeping::replay && saved->is_in_checkpoint;
}

// Through the output projection and the attention.
void attend_backward(const Linear& output, const BranchBackward& call, AttentionBackwardOp op) {
  const Pass& pass = call.forward.stack.pass;
  const Tensor& attended = op.forward.output;
  op.output_gradient = pass.scratch.mixed.reshaped(attended.rows, attended.cols);
  op.scratch = pass.training->scratch.attention;
  output.backward(pass, call.forward.lease, attended, {call.output_gradient(), op.output_gradient});
  pass.kernels.attend_backward(op);
}

// Null unless the stack's rows leave out shared prompts.
const SharedPrompts* shared_prompts(const StackContext& stack) {
  const SharedPrompts& shared = stack.pass.batch.shared_prompts;
  return stack.causal && stack.input.kind == StackInput::Kind::whole && shared.exist() ? &shared : nullptr;
}

}  // namespace

SelfAttention::SelfAttention(const SelfAttentionSpec& spec, const WeightScope& weights, StackScope& stack)
    : heads_(spec.heads),
      query_key_value_(weights, input_parts(spec), stack.hidden),
      output_(weights, {{spec.output, stack.hidden}}, heads_.width()),
      query_norm_(weights.table, weights.prefix, spec.query_norm, spec.norms_each_head ? heads_.size : heads_.width()),
      key_norm_(weights.table, weights.prefix, spec.key_norm, spec.norms_each_head ? heads_.size : heads_.key_width()),
      norms_each_head_(spec.norms_each_head),
      rotary_(spec.rotary),
      dropout_(stack.dropouts.add(&DropoutRates::attention)) {
  stack.buffers.need_scratch(projected_width(), heads_.width());
  if (!norms_each_head_) stack.buffers.need_sums(heads_.width());
  if (rotary_) first_frequency_ = stack.buffers.add_frequencies(rotary_->frequencies);
  if (spec.sinks) sinks_ = weights.table.add_vector(weights.prefix + *spec.sinks, heads_.count, /*decays=*/true);
  if (stack.is_decoder) cache_layer_ = stack.buffers.self_attention.add_layer(heads_, stack.has_bias_table);
}

SelfAttention::Saved SelfAttention::take_saved(TapeScope& tape) const {
  const int64_t normed = query_norm_.exists() ? heads_.width() + heads_.key_width() : 0;
  return {take_attention(tape, heads_, projected_width(), tape.max_distance),
          norms_each_head_ ? tape.take(tape.dtype, normed) : tape.take_norm_input(normed)};
}

SelfAttention::Projected SelfAttention::split(const Tensor& memory, int64_t rows) const {
  const Tensor all = memory.reshaped(rows, projected_width());
  return {all, all.slice_cols(0, heads_.width()), all.slice_cols(0, heads_.width() + heads_.key_width()),
          all.slice_cols(heads_.width(), 2 * heads_.key_width())};
}

RotaryOp SelfAttention::rotation(const StackContext& stack, const Projected& projected) const {
  const auto& [frequencies, interleaved, factor] = rotary_.value();
  RotaryOp op{heads_,
              projected.queries_and_keys,
              stack.input.tokens.positions,
              stack.pass.scratch.frequencies.slice_cols(first_frequency_, std::ssize(frequencies)),
              interleaved,
              factor};
  if (!norms_each_head_) return op;
  op.query_norm = query_norm_.bind(stack.pass);
  op.key_norm = key_norm_.bind(stack.pass);
  return op;
}

void SelfAttention::for_each_wide_norm(const std::function<void(const NormLayer&, int64_t, int64_t)>& use) const {
  if (norms_each_head_) return;
  use(query_norm_, 0, heads_.width());
  use(key_norm_, heads_.width(), heads_.key_width());
}

AttentionOp SelfAttention::attention(const BranchCall& call, const Saved* saved, const Projected& projected) const {
  const Sequences& sequences = call.stack.input.tokens.sequences;
  PositionBias bias = call.stack.bias;
  bias.sinks = call.stack.pass.vector(sinks_);
  return with_outputs({heads_, bias, call.stack.causal, sequences, sequences, projected.queries,
                       KeyValues::halves(projected.keys_and_values)},
                      call, saved, dropout_);
}

AttentionOp SelfAttention::with_whole_rows(const StackContext& stack, const Projected& projected, AttentionOp op) {
  const SharedPrompts* shared = shared_prompts(stack);
  if (shared == nullptr) return op;
  const Tensor memory = stack.pass.scratch.whole_rows.slice_rows(0, shared->originals.rows);
  stack.pass.kernels.gather({.source = projected.keys_and_values, .rows = shared->originals, .target = memory});
  op.key_sequences = shared->whole_rows;
  op.memory = KeyValues::halves(memory);
  return op;
}

void SelfAttention::forward(const BranchCall& call, const Saved* saved) const {
  const Pass& pass = call.stack.pass;
  const StackInput& input = call.stack.input;
  const int64_t rows = call.residual.rows;
  const Projected projected = split(projected_memory(call, saved), rows);
  const AttentionOp whole = attention(call, saved, projected);

  const bool keeps = saved != nullptr && call.keeping != Keeping::checkpoint && query_norm_.exists();
  const Tensor kept = keeps ? saved->before_norms.slice_rows(0, rows) : Tensor();
  const bool only_decodes = input.kind == StackInput::Kind::step && pass.batch.step.only_decodes();
  std::optional<RotaryOp> turn;
  if (rotary_ && !only_decodes) {
    turn = rotation(call.stack, projected);
    if (norms_each_head_) turn->kept_input = kept;
  }
  const bool has_wide_norms = query_norm_.exists() && !norms_each_head_;
  call.project_input(query_key_value_, {.output = projected.all, .rotary = has_wide_norms ? std::nullopt : turn});
  for_each_wide_norm([&](const NormLayer& norm, int64_t first, int64_t count) {
    const Tensor own = projected.all.slice_cols(first, count);
    pass.kernels.normalize(
        {own, norm.bind(pass), own, /*updates_input=*/false, kept.empty() ? kept : kept.slice_cols(first, count)});
  });
  if (turn && has_wide_norms) pass.kernels.rotate(*turn);
  if (input.kind == StackInput::Kind::step) {
    const StepBatch& step = pass.batch.step;
    const Tensor cache = pass.cache.memory(cache_layer_, heads_);
    const bool has_own_slots = pass.cache.has_window_slots(cache_layer_);
    const Tensor slots = (has_own_slots ? step.window_slots : step.slots).slice_rows(0, rows);
    if (!only_decodes) pass.kernels.store({projected.keys_and_values, slots, cache});
    const CachedAttentionOp op{heads_,
                               whole.bias,
                               /*causal=*/true,
                               whole.queries,
                               input.tokens.positions,
                               whole.output,
                               cache,
                               has_own_slots ? pass.cache.window_table : pass.cache.table,
                               step.self_attention.work(),
                               only_decodes ? projected.keys_and_values : Tensor(),
                               only_decodes};
    rotary_&& only_decodes ? pass.kernels.turn_and_attend(rotation(call.stack, projected), op)
                           : pass.kernels.attend_cached(op);
  } else if (!has_attended(call, saved)) {
    pass.kernels.attend(with_whole_rows(call.stack, projected, whole));
  }
  call.project_output(output_, whole.output);
}

void SelfAttention::backward(const BranchBackward& call, const Saved& saved) const {
  const StackContext& stack = call.forward.stack;
  const Pass& pass = stack.pass;
  const int64_t rows = call.forward.residual.rows;
  const Projected gradient = split(pass.scratch.projected, rows);
  const Projected projected = split(saved.projected, rows);
  const SharedPrompts* shared = shared_prompts(stack);
  const Tensor memory_gradient = shared != nullptr
                                     ? pass.training->scratch.whole_rows.slice_rows(0, shared->originals.rows)
                                     : gradient.keys_and_values;
  attend_backward(output_, call,
                  {.forward = with_whole_rows(stack, projected, attention(call.forward, &saved, projected)),
                   .query_gradient = gradient.queries,
                   .memory_gradient = KeyValues::halves(memory_gradient),
                   .bias_gradient = stack.bias_gradient,
                   .sink_gradient = pass.vector_gradient(sinks_)});
  if (shared != nullptr) {
    pass.kernels.gather(
        {memory_gradient, shared->copies, shared->first_copies.slice_rows(0, rows + 1), gradient.keys_and_values});
  }
  const Tensor kept = saved.before_norms.slice_rows(0, rows);
  if (rotary_) {
    const RotaryOp turn = rotation(stack, gradient);
    pass.training->kernels.rotate_backward(
        norms_each_head_
            ? RotaryBackwardOp{turn, kept, query_norm_.weight_gradient(pass), key_norm_.weight_gradient(pass)}
            : RotaryBackwardOp{turn});
  }
  for_each_wide_norm([&](const NormLayer& norm, int64_t first, int64_t count) {
    const Tensor own = gradient.all.slice_cols(first, count);
    const Tensor sums = pass.scratch.selected.reshaped(rows, count);
    norm.backward(pass, {kept.slice_cols(first, count), {}, own, sums});
    pass.training->kernels.cast(sums, own);
  });
  call.project_input(query_key_value_, gradient.all);
}

CrossAttention::CrossAttention(const CrossAttentionSpec& spec, const WeightScope& weights, StackScope& stack)
    : heads_(spec.heads),
      query_(weights, {{spec.inputs.query, heads_.width()}}, stack.hidden),
      output_(weights, {{spec.output, stack.hidden}}, heads_.width()),
      key_value_unit_(weights.table.add_unit(weights.prefix + "source")),
      key_value_({weights.table, weights.buffers, key_value_unit_, weights.prefix, RowKind::sources},
                 {{spec.inputs.key, heads_.width()}, {spec.inputs.value, heads_.width()}}, stack.hidden),
      dropout_(stack.dropouts.add(&DropoutRates::attention)),
      cache_layer_(stack.buffers.cross_attention.add_layer(heads_, /*own_has_table=*/false)) {
  stack.buffers.need_scratch(2 * heads_.key_width(), heads_.width());
}

CrossAttention::Saved CrossAttention::take_saved(TapeScope& tape) const {
  tape.source_memory_width = std::max(tape.source_memory_width, 2 * heads_.key_width());
  return take_attention(tape, heads_, heads_.width(), /*max_distance=*/0);
}

Tensor CrossAttention::memory(const Pass& pass) const {
  return pass.cache.memory(cache_layer_, heads_).slice_rows(0, pass.batch.sources.ids.rows);
}

// Backward has finished with the next layer's keys and values, so this layer's gradient takes their place.
Tensor CrossAttention::memory_gradient(const Pass& pass) const {
  const bool is_last = cache_layer_ + 1 == pass.cache.layers();
  const Tensor free = is_last ? pass.training->scratch.source_memory : pass.cache.memory(cache_layer_ + 1, heads_);
  return free.slice_rows(0, pass.batch.sources.ids.rows);
}

void CrossAttention::prefill(const Pass& pass) const {
  const Tensor features = pass.scratch.source_features.slice_rows(0, pass.batch.sources.ids.rows);
  const Tensor& slots = pass.batch.source_slots;
  const Tensor output =
      slots.empty() ? memory(pass) : pass.scratch.projected.reshaped(features.rows, 2 * heads_.key_width());
  key_value_.forward(pass, Lease(pass.parameters, key_value_unit_), {.input = features, .output = output});
  if (!slots.empty()) pass.kernels.store({output, slots, pass.cache.memory(cache_layer_, heads_)});
}

void CrossAttention::prefill_backward(const Pass& pass, bool was_skipped) const {
  const int64_t tokens = was_skipped ? 0 : pass.batch.sources.ids.rows;
  key_value_.backward(pass, Lease(pass.parameters, key_value_unit_), pass.scratch.source_features.slice_rows(0, tokens),
                      {memory_gradient(pass).slice_rows(0, tokens),
                       pass.training->scratch.source_features.slice_rows(0, tokens), /*accumulate=*/true});
  pass.training->gradients->finish(key_value_unit_);
}

AttentionOp CrossAttention::attention(const BranchCall& call, const Saved* saved) const {
  const Pass& pass = call.stack.pass;
  return with_outputs({.heads = heads_,
                       .query_sequences = pass.batch.targets_by_source,
                       .key_sequences = pass.batch.sources.sequences,
                       .queries = projected_memory(call, saved).reshaped(call.residual.rows, heads_.width()),
                       .memory = KeyValues::halves(memory(pass))},
                      call, saved, dropout_);
}

void CrossAttention::forward(const BranchCall& call, const Saved* saved) const {
  const Pass& pass = call.stack.pass;
  const StackInput& input = call.stack.input;
  const AttentionOp whole = attention(call, saved);

  call.project_input(query_, {.output = whole.queries});
  const bool is_step = input.kind == StackInput::Kind::step;
  if (is_step || !pass.batch.source_slots.empty()) {
    pass.kernels.attend_cached(
        {.heads = heads_,
         .queries = whole.queries,
         .positions = input.tokens.positions,
         .output = whole.output,
         .cache = pass.cache.memory(cache_layer_, heads_),
         .table = pass.cache.source_table,
         .work = (is_step ? pass.batch.step.cross_attention : pass.batch.target_attention).work(),
         .is_cache_settled = is_step});
  } else if (!has_attended(call, saved)) {
    pass.kernels.attend(whole);
  }
  call.project_output(output_, whole.output);
}

void CrossAttention::backward(const BranchBackward& call, const Saved& saved) const {
  const Pass& pass = call.forward.stack.pass;
  const Tensor gradient = pass.scratch.projected.reshaped(call.forward.residual.rows, heads_.width());
  attend_backward(output_, call,
                  {.forward = attention(call.forward, &saved),
                   .query_gradient = gradient,
                   .memory_gradient = KeyValues::halves(memory_gradient(pass))});
  call.project_input(query_, gradient);
}

}  // namespace partita
