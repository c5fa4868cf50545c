#include "model/model.h"

namespace partita {

Model::Model(ModelSpec spec)
    : spec_(std::move(spec)),
      encoder_(spec_.encoder ? std::make_optional<Stack>(*spec_.encoder, spec_, table_) : std::nullopt),
      decoder_(spec_.decoder, spec_, table_) {
  if (spec_.project_out) project_out_.emplace(table_, *spec_.project_out, spec_.embedding_width, spec_.hidden);
  const StackSpec& first = spec_.encoder ? *spec_.encoder : spec_.decoder;
  for (const std::string& name : {first.embedding, spec_.decoder.embedding, spec_.head}) {
    const Piece whole{name, {spec_.stored_vocabulary, spec_.embedding_width}, 0, spec_.vocabulary};
    vocabularies_.try_emplace(name, table_, whole);
  }
  if (const auto& bias = spec_.head_bias)
    head_bias_ = table_.add({{bias->name, bias->shape, 0, spec_.vocabulary}}, 1, {});
}

void Model::encode(const Pass& pass) const {
  const Workspace& workspace = pass.workspace;
  if (!encoder_) {
    features_of(pass, decode(pass, {Rows::Kind::prompt, workspace->sources}), workspace->source_features);
    return;
  }
  const Tensor residual =
      encoder_->forward(pass, {Rows::Kind::whole, workspace->sources}, vocabularies_.at(spec_.encoder->embedding));
  pass.kernels.normalize(
      {residual, encoder_->final_norm(pass), workspace->source_features.slice_rows(0, residual.rows)});
  decoder_.project_source(pass);
}

void Model::score(const Pass& pass) const {
  vocabularies_.at(spec_.head).summarize(pass, label_features(pass), pass.vector(head_bias_));
}

void Model::label_logits(const Pass& pass, const Tensor& logits) const {
  vocabularies_.at(spec_.head).project(pass, label_features(pass), pass.vector(head_bias_), logits);
}

void Model::step(const Pass& pass, int64_t sources) const {
  const Workspace& workspace = pass.workspace;
  const Tensor residual = decode(pass, {Rows::Kind::step, workspace.step_tokens(sources)});
  vocabularies_.at(spec_.head)
      .project(pass, features_of(pass, residual, workspace->features), pass.vector(head_bias_),
               workspace->logits.reshaped(residual.rows, spec_.vocabulary));
}

Tensor Model::decode(const Pass& pass, const Rows& rows) const {
  return decoder_.forward(pass, rows, vocabularies_.at(spec_.decoder.embedding));
}

Tensor Model::features_of(const Pass& pass, const Tensor& residual, const Tensor& room) const {
  Norm norm = decoder_.final_norm(pass);
  norm.scale = spec_.head_scale;
  const Tensor features = room.slice_rows(0, residual.rows);
  if (project_out_) {
    project_out_->apply(pass, {.input = residual, .norm = norm, .output = features});
  } else {
    pass.kernels.normalize({residual, norm, features});
  }
  return features;
}

Tensor Model::label_features(const Pass& pass) const {
  const Workspace& workspace = pass.workspace;
  Tensor residual = decode(pass, {Rows::Kind::whole, workspace->targets});
  if (workspace->labelled_rows.rows < residual.rows) {
    const Tensor labelled = workspace->spare.reshaped(workspace->labelled_rows.rows, residual.cols);
    pass.kernels.embed(residual, {.ids = workspace->labelled_rows, .output = labelled});
    residual = labelled;
  }
  return features_of(pass, residual, workspace->features);
}

}  // namespace partita
