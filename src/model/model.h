#pragma once

#include "model/stack.h"
#include "model/vocabulary.h"

namespace partita {

// An encoder-decoder. It holds no weights and no activations. Each method leases the same units in the same order
// whatever the batch, an empty one included.
class Model {
 public:
  explicit Model(ModelSpec spec);

  const ModelSpec& spec() const { return spec_; }
  const ParameterTable& parameters() const { return table_.table(); }

  // Runs the encoder on the workspace's sources, and fills the cross caches that the other methods read.
  void encode(const Pass& pass) const;
  // The workspace's summaries, one for each label.
  void score(const Pass& pass) const;
  // fp32 [label tokens, vocabulary].
  void label_logits(const Pass& pass, const Tensor& logits) const;
  // Feeds one token a row, and returns fp32 [rows, vocabulary].
  Tensor step(const Pass& pass, int64_t rows) const;

 private:
  // Returns the residual.
  Tensor decode(const Pass& pass, const Tensor& ids, const Rows& rows) const;
  RmsNorm head_norm(const Pass& pass) const;

  ModelSpec spec_;
  TableBuilder table_;
  Stack encoder_;
  Stack decoder_;
  Vocabulary embedding_;
  Vocabulary head_;
};

}  // namespace partita
