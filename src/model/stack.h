#pragma once

#include <vector>

#include "model/block.h"
#include "model/row_table.h"

namespace partita {

// An encoder or a decoder, from token embeddings to its last block.
class Stack {
 public:
  // The specs must outlive it.
  Stack(const StackSpec& spec, const ModelSpec& model, TableBuilder& table);

  // Returns the residual: fp32 [rows, hidden].
  Tensor forward(const Pass& pass, const Rows& rows, const RowTable& embedding) const;
  // From the gradient of that residual, which is on the tape.
  void backward(const Pass& pass, const Rows& rows, const RowTable& embedding) const;
  void project_source(const Pass& pass) const;
  void project_source_backward(const Pass& pass) const;

  // The final norm and its dropout, into T. In training, a decoder's rows are those whose labels count.
  void conclude(const Pass& pass, const Tensor& residual, const Tensor& output) const;
  // It overwrites `output_gradient`.
  void conclude_backward(const Pass& pass, const Tensor& residual, const Tensor& output_gradient,
                         const Tensor& gradient) const;
  Norm final_norm(const Pass& pass) const { return final_norm_.bind(pass); }

 private:
  StackContext context_of(const Pass& pass, const Rows& rows) const;
  void embed(const StackContext& stack, const RowTable& embedding, const Tensor& residual) const;
  void embed_backward(const StackContext& stack, const RowTable& embedding, const Tensor& gradient) const;
  void drop_final(const Pass& pass, const Tensor& values) const;
  int64_t first_position() const { return -std::get<LearnedPositions>(spec_.positions).offset; }

  const StackSpec& spec_;
  int64_t embedding_width_;
  int32_t padding_id_;
  std::vector<Block> blocks_;
  NormLayer embedding_norm_;
  NormLayer final_norm_;
  std::optional<Projection> project_in_;
  std::optional<RowTable> learned_positions_;
  std::optional<ParameterId> bucket_biases_;
  Dropout embedding_dropout_;
  Dropout final_dropout_;
};

}  // namespace partita
