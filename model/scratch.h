#pragma once

#include <array>

#include "core/arena.h"
#include "core/logit_ops.h"
#include "model/buffer_needs.h"
#include "model/limits.h"
#include "model/spec.h"

// Where a pass computes. Layers share these buffers, each shaping them as it needs. T is the model's type.
namespace partita {

// What a layer with experts makes of its tokens. Training keeps one for each such layer.
struct Routing {
  Routing(Arena& arena, const ExpertNeeds& needs, DType dtype, int64_t tokens, int64_t hidden);

  // As in RouteOp.
  Tensor logits;
  Tensor weights;
  ExpertChoices choices;
  // As in MixOp.
  Tensor results;
  Tensor shared_results;
};

struct Scratch {
  Scratch(Arena& arena, const ModelSpec& spec, const BufferNeeds& needs, DType dtype, const BatchLimits& capacity,
          bool trains);

  // Uploads the tables of positions, which never change afterwards.
  void fill_positions(Device& device, const ModelSpec& spec) const;
  // Those of a step of generation: fp32 [rows, vocabulary].
  Tensor step_logits(int64_t rows, int64_t vocabulary) const { return logits_in(logits, rows, vocabulary); }

  // Buckets, sinusoids or biases, as the stack's positions need.
  Tensor encoder_positions;
  Tensor decoder_positions;
  Tensor frequencies;  // fp32 [1, any]: of all rotary positions

  // fp32 [tokens, hidden], whatever T is: it sums dozens of branches, and its values can grow past fp16's range.
  Tensor residual;
  Tensor selected;  // fp32: embeddings before their projection, a layer's sums, or the residual's rows that have labels
  Tensor normed;    // T [tokens, hidden], for each norm of a sublayer
  Tensor source_features;  // T [source tokens, embedding width]: the encoder's output, after the final norm
  Tensor features;         // T [labels or a step's tokens, embedding width]: the LM head's input
  Tensor projected;        // T: what a branch's first matmul writes
  Tensor mixed;            // T: what its last matmul reads
  Tensor logits;           // fp32 [1, any]; training has its own
  Tensor reduced;          // T: a linear layer's input times LoRA's A; in backward, its gradient
  Tensor low_rank_sums;    // fp32: LinearOp's sum_scratch
  Tensor whole_rows;       // T [unshared tokens, keys beside values]: see SharedPrompts
  Routing routing;         // in training, only its weights, which hold their gradients

 private:
  std::vector<float> frequencies_;
};

// The rows that a linear layer multiplies: the encoder's tokens, the decoder's, or those of the decoder's with labels.
enum class RowKind { sources, targets, labels };

// What LoRA has in training.
struct LowRankTape {
  Tensor reduced;                      // T [LowRankNeeds::saved, tokens]: each layer has a run of it, kept for backward
  Tensor scratch;                      // T, room for any module's inputs or outputs
  std::array<Tensor, 3> dropout_keys;  // by RowKind
};

// The same for backward. Each holds the gradient of what it is named after.
struct BackwardScratch {
  Tensor residual;         // fp32 [tokens, hidden]
  Tensor output;           // T [tokens, hidden or embedding width]: of a branch's last matmul
  Tensor normed;           // fp32 [tokens, the same], for each norm of a sublayer; forward borrows it for dropout
  Tensor source_features;  // fp32 [source tokens, hidden]
  Tensor source_memory;    // T: the keys and values of the last cross-attention
  Tensor logits;        // T [1, any]: forward keeps logits here, which become their own gradient; others pass through
  Tensor logit_shifts;  // fp32 [1, any]: LogitFold's shifts, for those logits
  Tensor logit_tile;    // fp32 [1, any]: LmHeadOp's scratch
  Tensor attention;     // fp32: AttentionBackwardOp's scratch
  Tensor whole_rows;    // T
  LowRankTape low_rank;
  Tensor expert_loads;  // fp32, a row of ExpertLoads for each layer with experts; forward fills it
  Tensor load_weights;  // as in RouteBackwardOp; the host sets them before backward
};

}  // namespace partita
