#pragma once

#include <span>
#include <vector>

#include "model/workspace.h"

// What a training pass keeps for backward, and where backward works. T is the model's type. Records hold
// activations and never weights. Norms' outputs and an MLP's activations are cheap, and are computed again.
namespace partita {

struct BranchRecord {
  Tensor product;   // T: of the branch's first linear module; in self-attention, after rotary positions
  Tensor attended;  // T
  Tensor log_sums;  // fp32
  Tensor unturned;  // T: queries and keys before their norms, if they have any
};

struct StageRecord {
  Tensor norm_input;    // bf16 if T is, and otherwise fp32, since it can pass fp16's range
  Tensor branch_input;  // T, if the norm comes after the branch
  std::vector<BranchRecord> branches;
};

struct BlockRecord {
  // fp32, only when recomputing. A stack's blocks then share their stages' records, and backward fills them again.
  std::optional<Tensor> input;
  std::vector<StageRecord> stages;
};

struct StackRecord {
  Tensor dropout_keys;          // int32, one for each token
  Tensor embedded;              // T, if it is projected
  Tensor embedding_norm_input;  // fp32
  std::vector<BlockRecord> blocks;
};

class Tape {
 public:
  struct Tensors {
    StackRecord encoder;
    StackRecord decoder;
    Tensor encoder_output;  // fp32, before the final norm
    Tensor label_keys;      // the decoder's dropout keys, for the labels that count

    // Gradients, of:
    Tensor residual;         // fp32 [tokens, hidden]
    Tensor product;          // T [tokens, hidden or embedding width]: a last linear module's output
    Tensor normed;           // fp32 [tokens, the same], for each norm of a stage; forward has it as scratch
    Tensor source_features;  // fp32 [source tokens, hidden]
    Tensor source_cache;     // T: the last decoder block's

    Tensor logits;  // T [1, any]: they become their own gradient
    Tensor attention_scratch;
  };

  Tape(Device& device, const ModelSpec& spec, DType dtype, const BatchLimits& limits, bool recomputes);

  static int64_t bytes_needed(const ModelSpec& spec, DType dtype, const BatchLimits& limits, bool recomputes);

  // For the batch in the workspace. A token's masks depend on its row's stream, its stack and its position alone.
  void set_dropout_keys(std::span<const uint64_t> streams, std::span<const TokenIds> sources,
                        std::span<const TokenIds> labels);

  const Tensors* operator->() const { return &tensors_; }

 private:
  Device& device_;
  Tensors tensors_;
  Arena arena_;
};

}  // namespace partita
