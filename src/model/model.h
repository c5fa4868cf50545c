#pragma once

#include <map>

#include "model/stack.h"

namespace partita {

// A decoder, with or without an encoder. It holds no weights and no activations. Each method leases the same units
// in the same order whatever the batch, an empty one included.
class Model {
 public:
  explicit Model(ModelSpec spec);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelSpec& spec() const { return spec_; }
  const ParameterTable& parameters() const { return table_.table(); }

  // Fills the workspace's source caches and features: from the encoder, or without one from the decoder.
  void encode(const Pass& pass) const;
  // The workspace's summaries, one for each label that counts.
  void score(const Pass& pass) const;
  // Their logits: fp32 [labels, vocabulary].
  void label_logits(const Pass& pass, const Tensor& logits) const;
  // Feeds one token to each row of the first `sources`, and fills the workspace's features and logits.
  void step(const Pass& pass, int64_t sources) const;
  // Forward and backward over the workspace's sources and targets, for a pass that trains. It leaves the summaries.
  void train(const Pass& pass) const;

 private:
  Tensor decode(const Pass& pass, const Rows& rows) const;
  // What the head reads: T [rows, embedding width], in `room`.
  Tensor features_of(const Pass& pass, const Tensor& residual, const Tensor& room) const;
  // Decodes the targets, and returns the rows of the residual whose labels count.
  Tensor labelled_residual(const Pass& pass) const;
  Tensor label_features(const Pass& pass) const {
    return features_of(pass, labelled_residual(pass), pass.workspace->features);
  }
  // The loss, and from it the gradient of the decoder's residual.
  void train_head(const Pass& pass, const Tensor& labelled) const;

  ModelSpec spec_;
  TableBuilder table_;
  std::optional<Stack> encoder_;
  Stack decoder_;
  std::optional<Projection> project_out_;
  std::map<std::string, RowTable> vocabularies_;  // by tensor, so that tied ones are one
  std::optional<ParameterId> head_bias_;
};

}  // namespace partita
