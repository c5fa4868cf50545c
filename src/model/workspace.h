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

// The largest batch of a job. Tokens are totals over a batch.
struct BatchLimits {
  int64_t sources = 0;
  int64_t source_tokens = 0;
  int64_t target_tokens = 0;
  int64_t longest = 0;  // the positions of any one sequence, decode steps included

  int64_t width = 1;  // a decode step's rows for each source
  int64_t steps = 0;
  bool reorders = false;  // a row may take over another's past

  int64_t step_rows() const { return steps > 0 ? sources * width : 0; }
  bool operator==(const BatchLimits&) const = default;
};

// Token sequences on the device, end to end.
struct PackedTokens {
  Tensor ids;        // int32 [tokens, 1]
  Tensor positions;  // the same
  Sequences sequences;
};

// What a decode step reads from the device; see StepAttentionOp.
struct StepInputs {
  PackedTokens tokens;
  Tensor source_starts;
  Tensor source_lengths;
  Tensor owners;
};

// Every activation and cache, allocated once for the largest batch. T is the model's type. The residual stream is
// fp32 whatever T is: it sums dozens of branches, and its values can grow past fp16's range.
class Workspace {
 public:
  Workspace(Device& device, const ModelSpec& spec, DType dtype, const BatchLimits& limits);

  static int64_t bytes_needed(const ModelSpec& spec, DType dtype, const BatchLimits& limits);

  // Takes a batch's encoder inputs or prompts, and points the decode step at them. A prompt's last token is left for
  // the first step to feed.
  void set_sources(std::span<const TokenIds> rows);
  // Gives the decode step `places` groups of rows. The first read the `kept` sources, which are in increasing order,
  // and the rest only pad the step. Keys stay where they were stored, so steps then find them through their owners.
  void keep_sources(std::span<const int64_t> kept, int64_t places);
  // Takes the decoder's inputs, and the label that should follow each.
  void set_targets(std::span<const TokenIds> inputs, std::span<const TokenIds> labels);

  bool sources_are_prompts() const { return sources_are_prompts_; }
  const BatchLimits& limits() const { return limits_; }
  PackedTokens step_tokens(int64_t sources) const;
  // Empty while every row has stored its own keys.
  Tensor step_owners() const { return limits_.reorders || rows_have_moved_ ? tensors_.step.owners : Tensor(); }

  struct Tensors {
    PackedTokens sources;
    PackedTokens targets;
    // One row for each label that counts.
    Tensor labelled_rows;  // int32: its place among the targets
    Tensor labels;         // int32
    Tensor summaries;      // fp32, a LogitSummary
    StepInputs step;

    // Buckets, frequencies or biases, as the stack's positions need.
    Tensor encoder_positions;
    Tensor decoder_positions;

    Tensor residual;         // fp32 [tokens, hidden]
    Tensor spare;            // fp32: embeddings before their projection, or the labelled rows of the residual
    Tensor normed;           // T [tokens, hidden], for each norm of a stage
    Tensor source_features;  // T [source tokens, embedding width]: the last stack's output for the sources
    Tensor features;         // T [any, embedding width]: the head's input
    // T, shaped by each layer as it needs: a branch's first product, and what its last product reads.
    Tensor expanded;
    Tensor mixed;
    Tensor logits;  // fp32, shaped by its user; holds at least a step's [rows, vocabulary]

    // T, keys beside values, for each decoder block.
    std::vector<Tensor> source_caches;  // beside sources.ids
    std::vector<Tensor> step_caches;
  };

  const Tensors* operator->() const { return &tensors_; }

 private:
  void point_step_at(std::span<const int64_t> sources, int64_t places);

  Device& device_;
  BatchLimits limits_;
  bool sources_are_prompts_;
  TokenIds source_offsets_;
  bool rows_have_moved_ = false;
  Tensors tensors_;
  Arena arena_;
};

}  // namespace partita
