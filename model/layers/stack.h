#pragma once

#include <vector>

#include "model/layers/block.h"
#include "model/layers/embedding.h"
#include "model/tape_plan.h"

namespace partita {

// An encoder or a decoder, from token embeddings to its final norm. `saved` is null outside training.
class Stack {
 public:
  struct Saved {
    Tensor dropout_keys;          // int32, one for each token
    Tensor embedded;              // T, if the embeddings are projected
    Tensor embedding_norm_input;  // fp32
    std::vector<Block::Saved> blocks;
    // An encoder's residual before the final norm, in fp32. A decoder's is still in scratch when backward begins.
    Tensor output;
    Tensor output_keys;  // the dropout keys of the final norm's rows: in a decoder, one for each label
  };

  // The specs must outlive it.
  Stack(const StackSpec& spec, const ModelSpec& model, TableBuilder& table, BufferNeeds& buffers);
  // The plan counts from this stack's first block. Offloaded checkpoints are taken from `host`.
  Saved take_saved(TapeScope& tape, Arena& host, const TapePlan& plan) const;
  int block_count() const { return static_cast<int>(blocks_.size()); }

  // Through the last block. Returns the residual: fp32 [tokens, hidden].
  Tensor forward(const Pass& pass, const StackInput& input, const Embedding& embedding, const Saved* saved) const;
  // From the gradient of that residual, which is in the backward scratch.
  void backward(const Pass& pass, const StackInput& input, const Embedding& embedding, const Saved& saved) const;

  // The final norm and its dropout, from fp32 into T.
  void normalize_output(const Pass& pass, const Tensor& residual, const Tensor& output, const Saved* saved) const;
  // It overwrites `output_gradient`.
  void normalize_output_backward(const Pass& pass, const Tensor& residual, const Tensor& output_gradient,
                                 const Tensor& gradient, const Saved& saved) const;
  Norm final_norm(const Pass& pass) const { return final_norm_.bind(pass); }

  // Those of CrossAttention, for every block.
  void prefill_cross_attention(const Pass& pass) const;
  void prefill_cross_attention_backward(const Pass& pass) const;

 private:
  std::vector<Block::Saved> take_blocks(TapeScope& tape, Arena& host, const TapePlan& plan) const;
  StackContext context_of(const Pass& pass, const StackInput& input, const Saved* saved) const;
  // Makes the context's position bias that of one block, and in backward its gradient too.
  void bind_bias(size_t block, StackContext& context) const;
  // Whether training drops the block. Every rank and every pass of a step agree on it.
  bool skips(const Pass& pass, size_t block) const;
  // Starts the residual with the positions' sinusoids. Returns false if it has none.
  bool write_sinusoids(const StackContext& stack, const Tensor& residual) const;
  void embed(const StackContext& stack, const Embedding& embedding, const Tensor& residual, const Saved* saved) const;
  void embed_backward(const StackContext& stack, const Embedding& embedding, const Tensor& gradient,
                      const Saved& saved) const;
  void apply_final_dropout(const Pass& pass, const Tensor& values, const Saved& saved) const;
  const Tensor& position_table(const Pass& pass) const {
    return spec_.causal ? pass.scratch.decoder_positions : pass.scratch.encoder_positions;
  }
  int64_t first_position() const { return -std::get<LearnedPositions>(spec_.positions).offset; }

  const StackSpec& spec_;
  const ModelSpec& model_;
  std::vector<Block> blocks_;
  NormLayer embedding_norm_;
  NormLayer final_norm_;
  std::optional<Projection> project_in_;
  std::optional<Embedding> learned_positions_;
  std::optional<ParameterId> fixed_positions_;
  std::vector<ParameterId> bucket_biases_;
  Dropout embedding_dropout_;
  Dropout final_dropout_;
};

}  // namespace partita
