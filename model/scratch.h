#pragma once

#include "core/arena.h"
#include "model/buffer_needs.h"
#include "model/limits.h"
#include "model/spec.h"

// Where a pass computes. Layers share these buffers, each shaping them as it needs. T is the model's type.
namespace partita {

struct Scratch {
  Scratch(Arena& arena, const ModelSpec& spec, const BufferNeeds& needs, DType dtype, const BatchLimits& capacity);

  // Uploads the two tables of positions, which never change afterwards.
  void fill_positions(Device& device, const ModelSpec& spec) const;
  // The part of `logits` in which batches within `limits` are scored. Its size decides the LM head's tiles, and so its
  // rounding, which must not depend on the capacity.
  Tensor logits_within(const BatchLimits& limits, int64_t vocabulary) const;

  // Buckets, frequencies or biases, as the stack's positions need.
  Tensor encoder_positions;
  Tensor decoder_positions;

  // fp32 [tokens, hidden], whatever T is: it sums dozens of branches, and its values can grow past fp16's range.
  Tensor residual;
  Tensor selected;         // fp32: embeddings before their projection, or the residual's rows that have labels
  Tensor normed;           // T [tokens, hidden], for each norm of a sublayer
  Tensor prompt_features;  // T [prompt tokens, embedding width]: prefill's output, after the final norm
  Tensor features;         // T [labels or decode rows, embedding width]: the LM head's input
  Tensor projected;        // T: what a branch's first matmul writes
  Tensor mixed;            // T: what its last matmul reads
  Tensor logits;           // fp32 [1, any]; it holds a decode step's [rows, vocabulary]
};

// The same for backward. Each holds the gradient of what it is named after.
struct BackwardScratch {
  Tensor residual;         // fp32 [tokens, hidden]
  Tensor output;           // T [tokens, hidden or embedding width]: of a branch's last matmul
  Tensor normed;           // fp32 [tokens, the same], for each norm of a sublayer; forward borrows it for dropout
  Tensor prompt_features;  // fp32 [prompt tokens, hidden]
  Tensor prompt_memory;    // T: the keys and values of the last cross-attention
  Tensor logits;           // T [1, any]: forward leaves the logits here, and they become their own gradient
  Tensor attention;        // fp32: AttentionBackwardOp's scratch
};

}  // namespace partita
