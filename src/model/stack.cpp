#include "model/stack.h"

namespace partita {

Stack::Stack(const StackSpec& spec, const ModelSpec& model, TableBuilder& table)
    : spec_(spec),
      embedding_width_(model.embedding_width),
      padding_id_(model.padding_id),
      embedding_norm_(table, "", spec.embedding_norm, model.hidden),
      final_norm_(table, "", spec.final_norm, model.hidden, spec.causal ? model.head_scale : 1) {
  DropoutSites dropouts(spec.dropout);
  embedding_dropout_ = dropouts.add(&DropoutRates::embedding);
  for (const BlockSpec& block : spec.blocks) blocks_.emplace_back(block, blocks_.size(), model.hidden, table, dropouts);
  final_dropout_ = dropouts.add(&DropoutRates::final);
  if (spec.project_in) project_in_.emplace(table, *spec.project_in, model.hidden, model.embedding_width);
  if (const auto* learned = std::get_if<LearnedPositions>(&spec.positions)) {
    const int64_t rows = learned->offset + learned->count;
    learned_positions_.emplace(table, Piece{learned->table, {rows, model.hidden}, 0, rows});
  } else if (const auto* bucketed = std::get_if<BucketedPositions>(&spec.positions)) {
    bucket_biases_ = table.add({{bucketed->table, {bucketed->buckets, bucketed->heads}, 0, bucketed->buckets}},
                               bucketed->heads, std::nullopt);
  }
}

Tensor Stack::forward(const Pass& pass, const Rows& rows, const RowTable& embedding) const {
  const StackContext context = context_of(pass, rows);
  const Tensor residual = pass.workspace->residual.slice_rows(0, rows.tokens.ids.rows);
  embed(context, embedding, residual);
  for (const Block& block : blocks_) block.forward(context, residual);
  return residual;
}

void Stack::backward(const Pass& pass, const Rows& rows, const RowTable& embedding) const {
  const StackContext context = context_of(pass, rows);
  const Tensor gradient = pass.training->tape->residual.slice_rows(0, rows.tokens.ids.rows);
  for (auto block = blocks_.rbegin(); block != blocks_.rend(); ++block) block->backward(context, gradient);
  embed_backward(context, embedding, gradient);
}

StackContext Stack::context_of(const Pass& pass, const Rows& rows) const {
  const Tensor& table = spec_.causal ? pass.workspace->decoder_positions : pass.workspace->encoder_positions;
  StackContext context{pass, rows, spec_.causal};
  if (bucket_biases_) context.bias = {pass.parameters.replicated(*bucket_biases_), table};
  if (std::holds_alternative<AlibiPositions>(spec_.positions)) context.bias.by_key = table;
  if (const auto* rotary = std::get_if<RotaryPositions>(&spec_.positions)) {
    context.rotary = {.positions = rows.tokens.positions,
                      .frequencies = table,
                      .interleaved = rotary->interleaved,
                      .factor = rotary->factor};
  }
  if (const Training* training = pass.training) {
    context.record = spec_.causal ? &training->tape->decoder : &training->tape->encoder;
    if (bucket_biases_) context.bias_gradient = training->gradients.replicated(*bucket_biases_);
  }
  return context;
}

void Stack::embed(const StackContext& stack, const RowTable& embedding, const Tensor& residual) const {
  const Pass& pass = stack.pass;
  const PackedTokens& tokens = stack.rows.tokens;
  const int64_t rows = residual.rows;
  const Tensor embedded = project_in_ ? pass.workspace->spare.reshaped(rows, embedding_width_) : residual;
  embedding.embed(pass, {.ids = tokens.ids, .output = embedded, .scale = spec_.embedding_scale});
  if (project_in_) {
    if (stack.record != nullptr)
      pass.training->kernels.drop({embedded, {}, stack.record->embedded.slice_rows(0, rows)});
    project_in_->apply(pass, {.input = embedded, .norm = Norm(), .output = residual});
  }
  if (learned_positions_) {
    learned_positions_->embed(
        pass, {.ids = tokens.positions, .first_id = first_position(), .output = residual, .accumulate = true});
  }
  if (embedding_norm_.exists() || blocks_.front().reads_normed()) {
    pass.kernels.normalize(
        {residual, embedding_norm_.bind(pass), pass.workspace->normed.slice_rows(0, rows),
         /*updates_input=*/true,
         stack.record != nullptr ? stack.record->embedding_norm_input.slice_rows(0, rows) : Tensor()});
  }
  if (const Dropout dropout = stack.bind(embedding_dropout_); dropout.exists()) {
    pass.training->kernels.drop({residual, dropout, residual});
  }
}

void Stack::embed_backward(const StackContext& stack, const RowTable& embedding, const Tensor& gradient) const {
  const Pass& pass = stack.pass;
  const PackedTokens& tokens = stack.rows.tokens;
  const int64_t rows = gradient.rows;
  if (embedding_dropout_.exists()) pass.training->kernels.drop({gradient, stack.bind(embedding_dropout_), gradient});
  if (embedding_norm_.exists()) {
    embedding_norm_.backward(pass, {stack.record->embedding_norm_input.slice_rows(0, rows), {}, gradient, gradient});
  }
  if (learned_positions_) learned_positions_->embed_backward(pass, {tokens.positions, first_position(), gradient});
  const Tensor embedded = project_in_ ? pass.workspace->spare.reshaped(rows, embedding_width_) : gradient;
  if (project_in_) project_in_->backward(pass, stack.record->embedded.slice_rows(0, rows), gradient, embedded);
  embedding.embed_backward(pass, {tokens.ids, 0, embedded, spec_.embedding_scale, padding_id_});
}

void Stack::project_source(const Pass& pass) const {
  for (const Block& block : blocks_) block.project_source(pass);
}

// Apart from the blocks' backward: between blocks, these small units would be too short to hide a block's transfers.
void Stack::project_source_backward(const Pass& pass) const {
  for (const Block& block : blocks_) block.project_source_backward(pass);
}

void Stack::conclude(const Pass& pass, const Tensor& residual, const Tensor& output) const {
  const bool keeps = pass.training != nullptr && !spec_.causal;
  pass.kernels.normalize({residual, final_norm(pass), output, /*updates_input=*/false,
                          keeps ? pass.training->tape->encoder_output.slice_rows(0, residual.rows) : Tensor()});
  drop_final(pass, output);
}

void Stack::conclude_backward(const Pass& pass, const Tensor& residual, const Tensor& output_gradient,
                              const Tensor& gradient) const {
  drop_final(pass, output_gradient);
  final_norm_.backward(pass, {residual, {}, output_gradient, gradient});
}

void Stack::drop_final(const Pass& pass, const Tensor& values) const {
  if (pass.training == nullptr || !final_dropout_.exists()) return;
  const Tensor& keys = spec_.causal ? pass.training->tape->label_keys : pass.training->tape->encoder.dropout_keys;
  pass.training->kernels.drop(
      {values, {final_dropout_.rate, final_dropout_.site, keys.slice_rows(0, values.rows)}, values});
}

}  // namespace partita
