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
  void project_source(const Pass& pass) const;
  Norm final_norm(const Pass& pass) const { return final_norm_.bind(pass); }

 private:
  void embed(const Pass& pass, const PackedTokens& tokens, const RowTable& embedding, const Tensor& residual) const;

  const StackSpec& spec_;
  int64_t embedding_width_;
  std::vector<Block> blocks_;
  NormLayer embedding_norm_;
  NormLayer final_norm_;
  std::optional<Projection> project_in_;
  std::optional<RowTable> learned_positions_;
  std::optional<ParameterId> bucket_biases_;
};

}  // namespace partita
