#include "model/layers/stack.h"

#include "core/random.h"

namespace partita {

Stack::Stack(const StackSpec& spec, const ModelSpec& model, TableBuilder& table, BufferNeeds& buffers)
    : spec_(spec),
      model_(model),
      embedding_norm_(table, "", spec.embedding_norm, model.hidden),
      final_norm_(table, "", spec.final_norm, model.hidden, spec.causal ? model.head_scale : 1) {
  StackScope scope{table,        buffers,     DropoutSites(spec.dropout),
                   model.hidden, spec.causal, std::holds_alternative<BucketedPositions>(spec.positions)};
  embedding_dropout_ = scope.dropouts.add(&DropoutRates::embedding);
  for (const BlockSpec& block : spec.blocks) blocks_.emplace_back(block, scope);
  final_dropout_ = scope.dropouts.add(&DropoutRates::final);
  if (spec.project_in)
    project_in_.emplace(table, buffers, scope.rows(), *spec.project_in, model.hidden, model.embedding_width);
  if (const auto* learned = std::get_if<LearnedPositions>(&spec.positions)) {
    const int64_t rows = learned->offset + learned->count;
    const Piece whole{learned->table, {rows, model.hidden}, 0, rows};
    if (learned->trains) {
      learned_positions_.emplace(table, whole);
    } else {
      fixed_positions_ = table.add({whole}, model.hidden, std::nullopt, /*trains=*/false);
    }
  } else if (const auto* sinusoidal = std::get_if<SinusoidalPositions>(&spec.positions)) {
    buffers.uncounted_token = sinusoidal->uncounted_token;
  } else if (const auto* bucketed = std::get_if<BucketedPositions>(&spec.positions)) {
    for (const std::string& name : bucketed->tables) {
      bucket_biases_.push_back(table.add({{name, {bucketed->buckets, bucketed->heads}, 0, bucketed->buckets}},
                                         bucketed->heads, std::nullopt));
    }
  }
}

Stack::Saved Stack::take_saved(TapeScope& tape, Arena& host, const TapePlan& plan) const {
  if (const auto* bucketed = std::get_if<BucketedPositions>(&spec_.positions))
    tape.max_distance = bucketed->max_distance;
  Saved saved{tape.take(DType::i32, 1), tape.take(tape.dtype, project_in_ ? model_.embedding_width : 0),
              tape.take(DType::f32, embedding_norm_.exists() ? model_.hidden : 0)};
  saved.blocks = take_blocks(tape, host, plan);
  if (!spec_.causal) saved.output = tape.take(DType::f32, model_.hidden);
  saved.output_keys = spec_.causal ? tape.take(DType::i32, 1) : saved.dropout_keys;
  return saved;
}

// The last block of each shape is never recomputed. Its backward comes first, and the others then replay in its
// tensors.
std::vector<Block::Saved> Stack::take_blocks(TapeScope& tape, Arena& host, const TapePlan& plan) const {
  std::vector<Block::Saved> all(blocks_.size());
  const auto lender_of = [&](int block) {
    int last = block_count() - 1;
    while (!blocks_[last].is_shaped_as(blocks_[block])) --last;
    return last;
  };
  std::vector<int> recomputed;
  for (int block = 0; block < block_count(); ++block) {
    tape.is_lean = block < plan.recomputed_blocks;
    if (tape.is_lean && lender_of(block) != block) {
      recomputed.push_back(block);
    } else {
      all[block] = blocks_[block].take_saved(tape, model_.hidden);
    }
  }

  const auto count = static_cast<int>(recomputed.size());
  const int offloaded = std::min(plan.offloaded_blocks, count - 2);
  for (int place = count - 1; place >= 0; --place) {
    const int block = recomputed[place];
    Block::Saved& own = all[block] = Block::take_checkpoint(place < offloaded ? host : tape.arena,
                                                            all[lender_of(block)], block >= plan.repeated_attentions);
    if (offloaded > 0 && place < offloaded + 2) own.paging.buffer = place % 2;
    if (place >= offloaded) continue;
    Block::Saved& displacer = all[recomputed[place + 2]];
    const std::vector<Tensor*> buffer = displacer.checkpoint();
    for (Tensor* tensor : own.checkpoint()) {
      own.paging.own.push_back({*buffer.at(own.paging.own.size()), *tensor});
      *tensor = own.paging.own.back().device;
    }
    displacer.paging.displaced = own.paging.own;
  }
  return all;
}

Tensor Stack::forward(const Pass& pass, const StackInput& input, const Embedding& embedding, const Saved* saved) const {
  StackContext context = context_of(pass, input, saved);
  const Tensor residual = pass.scratch.residual.slice_rows(0, input.tokens.ids.rows);
  embed(context, embedding, residual, saved);
  CheckpointPager* const pager = saved != nullptr ? pass.training->pager : nullptr;
  for (size_t i = 0; i < blocks_.size(); ++i) {
    bind_bias(i, context);
    if (pager != nullptr) pager->await(saved->blocks[i].paging);
    skips(pass, i) ? blocks_[i].skip(pass, /*is_backward=*/false)
                   : blocks_[i].forward(context, residual, saved != nullptr ? &saved->blocks[i] : nullptr);
    if (pager != nullptr) pager->after_forward(saved->blocks[i].paging, residual.rows);
  }
  return residual;
}

void Stack::backward(const Pass& pass, const StackInput& input, const Embedding& embedding, const Saved& saved) const {
  StackContext context = context_of(pass, input, &saved);
  const Tensor gradient = pass.training->scratch.residual.slice_rows(0, input.tokens.ids.rows);
  CheckpointPager* const pager = pass.training->pager;
  bool is_narrowed = false;
  for (size_t i = blocks_.size(); i-- > 0;) {
    bind_bias(i, context);
    if (pager != nullptr) pager->await(saved.blocks[i].paging);
    if (skips(pass, i)) {
      blocks_[i].skip(pass, /*is_backward=*/true);
    } else {
      const Block* earlier = i > 0 && !skips(pass, i - 1) ? &blocks_[i - 1] : nullptr;
      is_narrowed = blocks_[i].backward(context, gradient, saved.blocks[i], is_narrowed, earlier);
    }
    if (pager != nullptr) pager->after_backward(saved.blocks[i].paging, gradient.rows);
  }
  embed_backward(context, embedding, gradient, saved);
}

StackContext Stack::context_of(const Pass& pass, const StackInput& input, const Saved* saved) const {
  const Tensor& table = position_table(pass);
  StackContext context{pass, input, spec_.causal};
  if (!bucket_biases_.empty()) context.bias.bucket = table;
  if (std::holds_alternative<AlibiPositions>(spec_.positions)) context.bias.by_key = table;
  if (saved != nullptr) context.dropout_keys = saved->dropout_keys.slice_rows(0, input.tokens.ids.rows);
  return context;
}

void Stack::bind_bias(size_t block, StackContext& context) const {
  if (bucket_biases_.empty()) return;
  const Pass& pass = context.pass;
  const ParameterId id = bucket_biases_[block % bucket_biases_.size()];
  context.bias.table = pass.parameters.replicated(id);
  if (pass.training != nullptr && pass.training->gradients != nullptr)
    context.bias_gradient = pass.training->gradients->replicated(id);
}

bool Stack::skips(const Pass& pass, size_t block) const {
  if (!pass.has_dropout()) return false;
  const uint64_t bits = random_bits(random_bits(pass.training->layer_stream, spec_.causal ? 1 : 0), block);
  return static_cast<float>(bits >> 40) * 0x1p-24F < spec_.dropout.layer;
}

bool Stack::write_sinusoids(const StackContext& stack, const Tensor& residual) const {
  const auto* sinusoidal = std::get_if<SinusoidalPositions>(&spec_.positions);
  if (sinusoidal == nullptr) return false;
  const Pass& pass = stack.pass;
  const Tensor& table = position_table(pass);
  pass.kernels.embed(table, {.ids = stack.input.tokens.positions, .output = residual});
  if (const auto& token = sinusoidal->uncounted_token)
    pass.kernels.embed(table.slice_rows(table.rows - 1, 1), {stack.input.tokens.ids, *token, residual});
  return true;
}

void Stack::embed(const StackContext& stack, const Embedding& embedding, const Tensor& residual,
                  const Saved* saved) const {
  const Pass& pass = stack.pass;
  const PackedTokens& tokens = stack.input.tokens;
  const int64_t rows = residual.rows;
  const Tensor embedded = project_in_ ? pass.scratch.selected.reshaped(rows, model_.embedding_width) : residual;
  const bool has_positions = write_sinusoids(stack, residual);
  embedding.forward(
      pass, {.ids = tokens.ids, .output = embedded, .scale = spec_.embedding_scale, .accumulate = has_positions});
  if (project_in_) {
    if (saved != nullptr) pass.training->kernels.cast(embedded, saved->embedded.slice_rows(0, rows));
    project_in_->forward(pass, {.input = embedded, .norm = Norm(), .output = residual});
  }
  if (learned_positions_ || fixed_positions_) {
    const EmbedOp op{.ids = tokens.positions, .first_id = first_position(), .output = residual, .accumulate = true};
    learned_positions_ ? learned_positions_->forward(pass, op)
                       : pass.kernels.embed(pass.parameters.replicated(*fixed_positions_), op);
  }
  if (embedding_norm_.exists() || blocks_.front().reads_normed()) {
    pass.kernels.normalize({residual, embedding_norm_.bind(pass), pass.scratch.normed.slice_rows(0, rows),
                            /*updates_input=*/true,
                            saved != nullptr ? saved->embedding_norm_input.slice_rows(0, rows) : Tensor()});
  }
  if (const Dropout dropout = stack.bind(embedding_dropout_); dropout.exists()) {
    pass.training->kernels.dropout({residual, dropout, residual});
  }
}

void Stack::embed_backward(const StackContext& stack, const Embedding& embedding, const Tensor& gradient,
                           const Saved& saved) const {
  const Pass& pass = stack.pass;
  const PackedTokens& tokens = stack.input.tokens;
  const int64_t rows = gradient.rows;
  if (const Dropout dropout = stack.bind(embedding_dropout_); dropout.exists())
    pass.training->kernels.dropout({gradient, dropout, gradient});
  if (embedding_norm_.exists()) {
    embedding_norm_.backward(pass, {saved.embedding_norm_input.slice_rows(0, rows), {}, gradient, gradient});
  }
  if (learned_positions_) learned_positions_->backward(pass, {tokens.positions, first_position(), gradient});
  const Tensor embedded = project_in_ ? pass.scratch.selected.reshaped(rows, model_.embedding_width) : gradient;
  if (project_in_) project_in_->backward(pass, saved.embedded.slice_rows(0, rows), gradient, embedded);
  embedding.backward(pass, {tokens.ids, 0, embedded, spec_.embedding_scale, model_.padding_id});
}

void Stack::normalize_output(const Pass& pass, const Tensor& residual, const Tensor& output, const Saved* saved) const {
  const bool saves = saved != nullptr && !spec_.causal;
  pass.kernels.normalize({residual, final_norm(pass), output, /*updates_input=*/false,
                          saves ? saved->output.slice_rows(0, residual.rows) : Tensor()});
  if (saved != nullptr) apply_final_dropout(pass, output, *saved);
}

void Stack::normalize_output_backward(const Pass& pass, const Tensor& residual, const Tensor& output_gradient,
                                      const Tensor& gradient, const Saved& saved) const {
  apply_final_dropout(pass, output_gradient, saved);
  final_norm_.backward(pass, {residual, {}, output_gradient, gradient});
}

void Stack::apply_final_dropout(const Pass& pass, const Tensor& values, const Saved& saved) const {
  if (!pass.has_dropout() || !final_dropout_.exists()) return;
  const Dropout dropout{final_dropout_.rate, final_dropout_.site, saved.output_keys.slice_rows(0, values.rows)};
  pass.training->kernels.dropout({values, dropout, values});
}

void Stack::prefill_cross_attention(const Pass& pass) const {
  for (const Block& block : blocks_) {
    if (const CrossAttention* cross = block.cross_attention()) cross->prefill(pass);
  }
}

// Apart from the blocks' backward: between blocks, these small units would be too short to hide a block's transfers.
void Stack::prefill_cross_attention_backward(const Pass& pass) const {
  for (size_t i = 0; i < blocks_.size(); ++i) {
    if (const CrossAttention* cross = blocks_[i].cross_attention()) cross->prefill_backward(pass, skips(pass, i));
  }
}

}  // namespace partita
