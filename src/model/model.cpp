#include "model/model.h"

namespace partita {

Model::Model(ModelSpec spec)
    : spec_(std::move(spec)),
      encoder_(spec_.encoder, spec_, table_),
      decoder_(spec_.decoder, spec_, table_),
      embedding_(spec_.embedding, spec_, table_.largest_unit(), table_),
      head_(spec_.head == spec_.embedding ? embedding_ : Vocabulary(spec_.head, spec_, table_.largest_unit(), table_)) {
}

void Model::encode(const Pass& pass) const {
  const Workspace& workspace = pass.workspace;
  const PackedTokens& sources = workspace->sources;
  const Tensor residual = workspace->residual.slice_rows(0, sources.ids.rows);
  embedding_.embed(pass, sources.ids, residual);
  encoder_.forward(pass, sources.sequences, workspace->encoder_buckets, residual);
  pass.kernels.normalize(residual, encoder_.final_norm(pass), workspace->encoded.slice_rows(0, residual.rows));
  decoder_.project_source(pass);
}

void Model::score(const Pass& pass) const {
  const PackedTokens& targets = pass.workspace->targets;
  head_.summarize(pass, decode(pass, targets.ids, targets.sequences), head_norm(pass));
}

void Model::label_logits(const Pass& pass, const Tensor& logits) const {
  const PackedTokens& targets = pass.workspace->targets;
  head_.project(pass, decode(pass, targets.ids, targets.sequences), head_norm(pass), logits);
}

Tensor Model::step(const Pass& pass, int64_t rows) const {
  const StepInputs inputs = pass.workspace->step.first_rows(rows);
  const Tensor logits = pass.workspace->logits.reshaped(rows, spec_.vocabulary);
  head_.project(pass, decode(pass, inputs.tokens, inputs), head_norm(pass), logits);
  return logits;
}

Tensor Model::decode(const Pass& pass, const Tensor& ids, const Rows& rows) const {
  const Tensor residual = pass.workspace->residual.slice_rows(0, ids.rows);
  embedding_.embed(pass, ids, residual);
  decoder_.forward(pass, rows, pass.workspace->decoder_buckets, residual);
  return residual;
}

RmsNorm Model::head_norm(const Pass& pass) const {
  RmsNorm norm = decoder_.final_norm(pass);
  norm.scale = spec_.head_scale;
  return norm;
}

}  // namespace partita
