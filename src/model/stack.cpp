#include "model/stack.h"

namespace partita {

Stack::Stack(const StackSpec& spec, const ModelSpec& model, TableBuilder& table)
    : spec_(spec),
      embedding_width_(model.embedding_width),
      embedding_norm_(table, "", spec.embedding_norm, model.hidden),
      final_norm_(table, "", spec.final_norm, model.hidden) {
  for (const BlockSpec& block : spec.blocks) blocks_.emplace_back(block, blocks_.size(), model.hidden, table);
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
  const Tensor residual = pass.workspace->residual.slice_rows(0, rows.tokens.ids.rows);
  embed(pass, rows.tokens, embedding, residual);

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
  for (const Block& block : blocks_) block.forward(context, residual);
  return residual;
}

void Stack::embed(const Pass& pass, const PackedTokens& tokens, const RowTable& embedding,
                  const Tensor& residual) const {
  const Tensor embedded = project_in_ ? pass.workspace->spare.reshaped(residual.rows, embedding_width_) : residual;
  embedding.embed(pass, {.ids = tokens.ids, .output = embedded, .scale = spec_.embedding_scale});
  if (project_in_) project_in_->apply(pass, {.input = embedded, .norm = Norm(), .output = residual});
  if (learned_positions_) {
    const int64_t offset = std::get<LearnedPositions>(spec_.positions).offset;
    learned_positions_->embed(pass,
                              {.ids = tokens.positions, .first_id = -offset, .output = residual, .accumulate = true});
  }
  if (embedding_norm_.exists() || blocks_.front().reads_normed()) {
    pass.kernels.normalize({residual, embedding_norm_.bind(pass), pass.workspace->normed.slice_rows(0, residual.rows),
                            /*updates_input=*/true});
  }
}

void Stack::project_source(const Pass& pass) const {
  for (const Block& block : blocks_) block.project_source(pass);
}

}  // namespace partita
