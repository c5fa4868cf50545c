#include "model/model.h"

namespace partita {
namespace {

using InputKind = StackInput::Kind;

std::map<std::string, Embedding> declare_embeddings(const ModelSpec& spec, TableBuilder& table) {
  std::map<std::string, Embedding> embeddings;
  const StackSpec& first = spec.encoder ? *spec.encoder : spec.decoder;
  for (const std::string& name : {first.embedding, spec.decoder.embedding, spec.head}) {
    // An adapter's copy is stored as it has grown.
    const int64_t stored = AdapterSpec::owns(name) ? spec.vocabulary : spec.stored_vocabulary;
    embeddings.try_emplace(name, table, Piece{name, {stored, spec.embedding_width}, 0, spec.vocabulary});
  }
  return embeddings;
}

std::optional<ParameterId> declare_head_bias(const ModelSpec& spec, TableBuilder& table) {
  const std::optional<NamedShape>& bias = spec.head_bias;
  if (!bias) return std::nullopt;
  return table.add({{bias->name, bias->shape, 0, spec.vocabulary}}, 1, {}, bias->trains);
}

bool every_target_has_a_label(const Batch& batch) { return batch.label_places.rows == batch.targets.ids.rows; }

// Where the rows of the decoder's residual that have labels lie: fp32 [labels, hidden].
Tensor labelled_residual(const Pass& pass) {
  const Tensor& memory = every_target_has_a_label(pass.batch) ? pass.scratch.residual : pass.scratch.selected;
  return memory.reshaped(pass.batch.label_places.rows, pass.scratch.residual.cols);
}

}  // namespace

Model::Model(ModelSpec spec)
    : spec_(std::move(spec)),
      table_(spec_),
      encoder_(spec_.encoder ? std::make_optional<Stack>(*spec_.encoder, spec_, table_, buffers_) : std::nullopt),
      decoder_(spec_.decoder, spec_, table_, buffers_),
      project_out_(spec_.project_out
                       ? std::make_optional<Projection>(table_, buffers_, RowKind::labels, *spec_.project_out,
                                                        spec_.embedding_width, spec_.hidden)
                       : std::nullopt),
      embeddings_(declare_embeddings(spec_, table_)),
      head_(embeddings_.at(spec_.head), declare_head_bias(spec_, table_), spec_.logit_cap) {}

void Model::encode(const Pass& pass, const Tape* tape) const {
  const Stack::Saved* saved = tape != nullptr ? &tape->encoder : nullptr;
  const Tensor residual = encoder_.value().forward(pass, {InputKind::whole, pass.batch.sources},
                                                   embeddings_.at(spec_.encoder.value().embedding), saved);
  encoder_->normalize_output(pass, residual, pass.scratch.source_features.slice_rows(0, residual.rows), saved);
  decoder_.prefill_cross_attention(pass);
}

void Model::step(const Pass& pass) const {
  const StepBatch& step = pass.batch.step;
  const PackedTokens tokens{step.ids.slice_rows(0, step.tokens), step.positions.slice_rows(0, step.tokens)};
  const Tensor residual = run_decoder(pass, {InputKind::step, tokens}, nullptr);
  const bool caches_features = !pass.cache.features.empty();
  const Tensor features = features_of(pass, caches_features ? residual : residual.slice_rows(0, step.sampled), nullptr);
  if (caches_features) pass.kernels.store({features, step.slots.slice_rows(0, step.tokens), pass.cache.features});
  head_.compute_logits(pass, features.slice_rows(0, step.sampled),
                       pass.scratch.step_logits(step.sampled, spec_.vocabulary));
}

void Model::forward(const Pass& pass, const Tape& tape) const {
  if (encoder_) encode(pass, &tape);
  head_.score(pass, label_features(pass, &tape));
}

void Model::backward(const Pass& pass, const Tape& tape) const {
  head_backward(pass, tape);
  decoder_.backward(pass, {InputKind::whole, pass.batch.targets}, embeddings_.at(spec_.decoder.embedding),
                    tape.decoder);
  if (!encoder_) return;

  const int64_t tokens = pass.batch.sources.ids.rows;
  const Tensor features_gradient = tape.scratch.source_features.slice_rows(0, tokens);
  pass.training->kernels.clear(features_gradient);
  decoder_.prefill_cross_attention_backward(pass);
  encoder_->normalize_output_backward(pass, tape.encoder.output.slice_rows(0, tokens), features_gradient,
                                      tape.scratch.residual.slice_rows(0, tokens), tape.encoder);
  encoder_->backward(pass, {InputKind::whole, pass.batch.sources}, embeddings_.at(spec_.encoder->embedding),
                     tape.encoder);
}

void Model::head_backward(const Pass& pass, const Tape& tape) const {
  const Tensor labelled = labelled_residual(pass);
  const int64_t rows = labelled.rows;
  const Tensor features = pass.scratch.features.slice_rows(0, rows);
  const Tensor features_gradient = tape.scratch.normed.reshaped(rows, features.cols);
  head_.backward(pass, features, tape.label_weights, features_gradient);

  const Tensor gradient = features_gradient.reshaped(rows, spec_.hidden);
  if (project_out_) project_out_->backward(pass, pass.scratch.normed.slice_rows(0, rows), features_gradient, gradient);
  const Tensor residual_gradient = tape.scratch.residual.slice_rows(0, pass.batch.targets.ids.rows);
  const bool is_whole = every_target_has_a_label(pass.batch);
  decoder_.normalize_output_backward(pass, labelled, gradient, is_whole ? residual_gradient : gradient, tape.decoder);
  if (is_whole) return;
  pass.training->kernels.clear(residual_gradient);
  pass.training->kernels.embed_backward(residual_gradient,
                                        {.ids = pass.batch.label_places, .output_gradient = gradient});
}

Tensor Model::run_decoder(const Pass& pass, const StackInput& input, const Tape* tape) const {
  return decoder_.forward(pass, input, embeddings_.at(spec_.decoder.embedding),
                          tape != nullptr ? &tape->decoder : nullptr);
}

Tensor Model::features_of(const Pass& pass, const Tensor& residual, const Tape* tape) const {
  const Tensor features = pass.scratch.features.slice_rows(0, residual.rows);
  if (project_out_ && tape == nullptr) {
    project_out_->forward(pass, {.input = residual, .norm = decoder_.final_norm(pass), .output = features});
    return features;
  }
  // Backward needs the projection's input, so in training the norm is not fused into it.
  const Tensor normed = project_out_ ? pass.scratch.normed.slice_rows(0, residual.rows) : features;
  decoder_.normalize_output(pass, residual, normed, tape != nullptr ? &tape->decoder : nullptr);
  if (project_out_) project_out_->forward(pass, {.input = normed, .output = features});
  return features;
}

Tensor Model::label_features(const Pass& pass, const Tape* tape) const {
  const Tensor residual = run_decoder(pass, {InputKind::whole, pass.batch.targets}, tape);
  const Tensor labelled = labelled_residual(pass);
  if (!every_target_has_a_label(pass.batch)) {
    pass.kernels.embed(residual, {.ids = pass.batch.label_places, .output = labelled});
  }
  return features_of(pass, labelled, tape);
}

}  // namespace partita
