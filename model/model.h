#pragma once

#include <map>

#include "model/layers/lm_head.h"
#include "model/tape.h"

namespace partita {

// A decoder, with or without an encoder. It holds no weights and no activations, and knows no loss. Each method leases
// the same units in the same order whatever the batch, an empty one included, which is what keeps traces stable.
class Model {
 public:
  explicit Model(ModelSpec spec);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  const ModelSpec& spec() const { return spec_; }
  const ParameterTable& parameters() const { return table_.table(); }
  const BufferNeeds& buffer_needs() const { return buffers_; }
  const std::optional<Stack>& encoder() const { return encoder_; }
  const Stack& decoder() const { return decoder_; }
  int block_count() const { return (encoder_ ? encoder_->block_count() : 0) + decoder_.block_count(); }
  const LmHead& head() const { return head_; }

  // Runs the batch's sources through the encoder, and stores what each cross-attention needs of them in the KV cache.
  void encode(const Pass& pass) const { encode(pass, nullptr); }
  // Runs the batch's step through the decoder. Leaves the logits of its sampled tokens in the scratch.
  void step(const Pass& pass) const;
  // Both run the batch's targets through the decoder, after `encode` if there is an encoder. The first fills the
  // batch's summaries, and the second gives the labels' logits: fp32 [labels, vocabulary].
  void score(const Pass& pass) const { head_.score(pass, label_features(pass, nullptr)); }
  void compute_logits(const Pass& pass, const Tensor& logits) const {
    head_.compute_logits(pass, label_features(pass, nullptr), logits);
  }

  // For training. Forward scores the labels, with dropout, and saves activations. Backward follows it, and gives the
  // pass's sink the gradients for the tape's label weights. Nothing between the two may use the pass's buffers.
  void forward(const Pass& pass, const Tape& tape) const;
  void backward(const Pass& pass, const Tape& tape) const;

 private:
  // `tape` is null outside training.
  void encode(const Pass& pass, const Tape* tape) const;
  Tensor run_decoder(const Pass& pass, const StackInput& input, const Tape* tape) const;
  // What the LM head reads: T [rows, embedding width], in the scratch's features.
  Tensor features_of(const Pass& pass, const Tensor& residual, const Tape* tape) const;
  Tensor label_features(const Pass& pass, const Tape* tape) const;
  // From the labels' weights to the gradient of the decoder's residual.
  void head_backward(const Pass& pass, const Tape& tape) const;

  ModelSpec spec_;
  // Units are numbered in the order that the members below are built.
  TableBuilder table_;
  BufferNeeds buffers_;
  std::optional<Stack> encoder_;
  Stack decoder_;
  std::optional<Projection> project_out_;
  std::map<std::string, Embedding> embeddings_;  // by tensor, so that tied ones are one
  LmHead head_;
};

}  // namespace partita
