#pragma once

#include <span>
#include <vector>

#include "core/arena.h"
#include "model/spec.h"

namespace partita {

using TokenIds = std::vector<int32_t>;

// A label that does not count toward the loss.
constexpr int32_t kIgnoredLabel = -100;

// Together they keep every offset into a batch within 32 bits.
constexpr int64_t kLongestRow = 32768;
constexpr int64_t kLargestBatch = 65535;

// The largest batch of a job. Tokens are totals over a batch's rows.
struct BatchLimits {
  int64_t rows = 0;
  int64_t source_tokens = 0;
  int64_t label_tokens = 0;
  int64_t new_tokens = 0;  // for one row; 0 without generation
};

// Token sequences on the device, end to end.
struct PackedTokens {
  Tensor ids;  // int32 [tokens, 1]
  Sequences sequences;
};

// What a decode step reads from the device; each is int32 [rows, 1].
struct StepInputs {
  Tensor tokens;
  Tensor lengths;  // tokens fed so far, with this one
  Tensor cache_starts;
  Tensor source_starts;
  Tensor source_lengths;

  StepInputs first_rows(int64_t rows) const;
};

// Every activation and cache, allocated once for the largest batch. T is the model's type. The residual stream is
// fp32 whatever T is: it sums dozens of branches, and T5's values grow large.
class Workspace {
 public:
  Workspace(Device& device, const ModelSpec& spec, DType dtype, const BatchLimits& limits);

  static int64_t bytes_needed(const ModelSpec& spec, DType dtype, const BatchLimits& limits);

  // Takes a batch's sources, and points the decode step at them.
  void set_sources(std::span<const TokenIds> rows);
  // Takes its labels, and the decoder inputs that go with them.
  void set_labels(std::span<const TokenIds> rows);

  struct Tensors {
    PackedTokens sources;
    PackedTokens targets;
    Tensor labels;     // int32, beside targets.ids
    Tensor summaries;  // fp32 [label tokens, 3]
    StepInputs step;

    Tensor encoder_buckets;
    Tensor decoder_buckets;

    Tensor residual;  // fp32 [tokens, hidden]
    Tensor normed;    // T [tokens, hidden]
    Tensor encoded;   // T [source tokens, hidden]
    // T, shaped by each layer as it needs: a branch's first product, and what its last product reads.
    Tensor expanded;
    Tensor mixed;
    Tensor logits;  // fp32, shaped by its user; holds at least a step's [rows, vocabulary]

    // T [any, 2 * width], keys beside values, for each decoder block.
    std::vector<Tensor> self_caches;   // row r's positions start at r * new_tokens
    std::vector<Tensor> cross_caches;  // beside sources.ids
  };

  const Tensors* operator->() const { return &tensors_; }

 private:
  Device& device_;
  int32_t decoder_start_token_;
  int32_t pad_token_;
  Tensors tensors_;
  Arena arena_;
};

}  // namespace partita
