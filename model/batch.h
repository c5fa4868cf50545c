#pragma once

#include <span>

#include "core/arena.h"
#include "kernels/training_ops.h"
#include "model/micro_batch.h"
#include "model/step_batch.h"

namespace partita {

// Token sequences on the device, end to end and without padding.
struct PackedTokens {
  Tensor ids;        // int32 [tokens, 1]
  Tensor positions;  // the same
  Sequences sequences;
};

// How self-attention reads targets that leave out a shared start. It copies the keys and values so that each row has
// its own in one run, and backward adds up the gradients of the copies.
struct SharedPrompts {
  bool exist() const { return !originals.empty(); }

  Sequences whole_rows;
  Tensor originals;  // int32 [their tokens, 1]: the target that each is a copy of
  // The reverse, as the rows and offsets of a GatherOp.
  Tensor copies;
  Tensor first_copies;
};

// What the model makes of one label, from the logits over the whole vocabulary.
struct LabelScore {
  double label_logit = 0;
  double mean_logit = 0;
  double largest_logit = 0;
  double log_sum = 0;  // of exp(logit - largest_logit)
  // At the batch's token_temperature, and with the bits that decoding gives.
  float token_log_probability = 0;
  double entropy = 0;  // in nats

  double log_probability() const { return label_logit - largest_logit - log_sum; }
  bool is_likeliest() const { return label_logit >= largest_logit; }
};

// The tokens that a pass reads, and the scores of its labels. The host sets them before the pass.
class Batch {
 public:
  Batch(Arena& arena, const BufferNeeds& needs, const BatchLimits& capacity);

  // `slots` says where each token's keys and values go in the KV cache. Without it, they go in order.
  void set_sources(Device& device, std::span<const TokenIds> rows, const std::vector<int32_t>& slots = {});
  // The decoder's inputs, and the label that should follow each. Labels are numbered without the ignored ones.
  void set_targets(Device& device, std::span<const TokenIds> inputs, std::span<const TokenIds> row_labels);
  // Both of those, and the temperatures.
  void set_rows(Device& device, const MicroBatch& rows);
  // By label, after a pass that has scored them.
  std::vector<LabelScore> read_scores(Device& device, int64_t vocabulary) const;

  PackedTokens sources;
  Tensor source_slots;  // int32, or empty
  PackedTokens targets;
  SharedPrompts shared_prompts;
  Sequences targets_by_source;  // the targets of rows that share a source are one sequence
  // How the targets attend to sources that have slots. It is set by whoever chose those.
  AttentionLists target_attention;

  // One row for each label.
  Tensor label_places;        // int32: which of the targets it follows
  Tensor labels;              // int32
  Tensor summaries;           // fp32, a LogitSummary
  Tensor tempered_summaries;  // the same at `token_temperature`, unless the two are equal
  float temperature = 1;
  float token_temperature = 1;

  StepBatch step;

 private:
  // Each row leaves out so many of its first inputs, which are those of the row before it.
  void set_targets(Device& device, std::span<const TokenIds> inputs, std::span<const TokenIds> row_labels,
                   const std::vector<int32_t>& left_out, std::optional<int32_t> uncounted_token);
  void set_shared_prompts(Device& device, std::span<const TokenIds> inputs, const std::vector<int32_t>& left_out);

  std::vector<int32_t> label_origins_;  // for each of the rows' labels, the one that is computed for it
  Tensor source_offsets_;               // room for those of targets_by_source
  std::optional<int32_t> uncounted_token_;
};

}  // namespace partita
