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
    head_bias_ = table_.add({{bias->name, bias->shape, 0, spec_.vocabulary}}, 1, {}, bias->trains);
}

void Model::encode(const Pass& pass) const {
  const Workspace& workspace = pass.workspace;
  if (!encoder_) {
    features_of(pass, decode(pass, {Rows::Kind::prompt, workspace->sources}), workspace->source_features);
    return;
  }
  const Tensor residual =
      encoder_->forward(pass, {Rows::Kind::whole, workspace->sources}, vocabularies_.at(spec_.encoder->embedding));
  encoder_->conclude(pass, residual, workspace->source_features.slice_rows(0, residual.rows));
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

void Model::train(const Pass& pass) const {
  const Workspace& workspace = pass.workspace;
  const Tape& tape = pass.training->tape;
  const int64_t source_tokens = workspace->sources.ids.rows;
  const Tensor source_gradient = tape->source_features.slice_rows(0, source_tokens);
  if (encoder_) encode(pass);
  train_head(pass, labelled_residual(pass));
  decoder_.backward(pass, {Rows::Kind::whole, workspace->targets}, vocabularies_.at(spec_.decoder.embedding));
  if (!encoder_) return;
  pass.training->kernels.clear(source_gradient);
  decoder_.project_source_backward(pass);
  encoder_->conclude_backward(pass, tape->encoder_output.slice_rows(0, source_tokens), source_gradient,
                              tape->residual.slice_rows(0, source_tokens));
  encoder_->backward(pass, {Rows::Kind::whole, workspace->sources}, vocabularies_.at(spec_.encoder->embedding));
}

void Model::train_head(const Pass& pass, const Tensor& labelled) const {
  const Workspace& workspace = pass.workspace;
  const Training& training = *pass.training;
  const int64_t rows = labelled.rows;
  const Tensor features = workspace->features.slice_rows(0, rows);
  const Tensor normed = project_out_ ? workspace->normed.slice_rows(0, rows) : features;
  decoder_.conclude(pass, labelled, normed);
  if (project_out_) project_out_->apply(pass, {.input = normed, .output = features});

  const RowTable& head = vocabularies_.at(spec_.head);
  const Tensor features_gradient = training.tape->normed.reshaped(rows, features.cols);
  head.summarize(pass, features, pass.vector(head_bias_));
  head.loss_backward(pass, features, pass.vector(head_bias_), features_gradient, pass.vector_gradient(head_bias_));

  const Tensor gradient = features_gradient.reshaped(rows, spec_.hidden);
  const Tensor residual_gradient = training.tape->residual.slice_rows(0, workspace->targets.ids.rows);
  if (project_out_) project_out_->backward(pass, normed, features_gradient, gradient);
  const bool all_count = rows == residual_gradient.rows;
  decoder_.conclude_backward(pass, labelled, gradient, all_count ? residual_gradient : gradient);
  if (all_count) return;
  training.kernels.clear(residual_gradient);
  training.kernels.embed_backward(residual_gradient, {.ids = workspace->labelled_rows, .output_gradient = gradient});
}

Tensor Model::decode(const Pass& pass, const Rows& rows) const {
  return decoder_.forward(pass, rows, vocabularies_.at(spec_.decoder.embedding));
}

Tensor Model::features_of(const Pass& pass, const Tensor& residual, const Tensor& room) const {
  const Tensor features = room.slice_rows(0, residual.rows);
  if (project_out_) {
    project_out_->apply(pass, {.input = residual, .norm = decoder_.final_norm(pass), .output = features});
  } else {
    decoder_.conclude(pass, residual, features);
  }
  return features;
}

Tensor Model::labelled_residual(const Pass& pass) const {
  const Workspace& workspace = pass.workspace;
  Tensor residual = decode(pass, {Rows::Kind::whole, workspace->targets});
  if (workspace->labelled_rows.rows < residual.rows) {
    const Tensor labelled = workspace->spare.reshaped(workspace->labelled_rows.rows, residual.cols);
    pass.kernels.embed(residual, {.ids = workspace->labelled_rows, .output = labelled});
    residual = labelled;
  }
  return residual;
}

}  // namespace partita
