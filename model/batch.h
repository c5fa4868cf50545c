#pragma once

#include <span>

#include "core/arena.h"
#include "kernels/training_ops.h"
#include "model/limits.h"

namespace partita {

// Token sequences on the device, end to end and without padding.
struct PackedTokens {
  Tensor ids;        // int32 [tokens, 1]
  Tensor positions;  // the same
  Sequences sequences;
};

// What the model makes of one label, from the logits over the whole vocabulary.
struct LabelScore {
  double label_logit = 0;
  double mean_logit = 0;
  double largest_logit = 0;
  double log_sum = 0;  // of exp(logit - largest_logit)

  double log_probability() const { return label_logit - largest_logit - log_sum; }
  bool is_likeliest() const { return label_logit >= largest_logit; }
};

// The tokens that a pass reads, and the scores and weights of its labels. The host sets them before the pass, except
// for a decode step's tokens, which the search writes on the device.
class Batch {
 public:
  // With an encoder, prompts are prefilled whole. Without one, each prompt's last token is left for the first decode
  // step, which then gives the first new token like any other.
  Batch(Arena& arena, const BatchLimits& capacity, bool has_encoder);

  void set_prompts(Device& device, std::span<const TokenIds> rows);
  // The decoder's inputs, and the label that should follow each. Labels are numbered without the ignored ones.
  void set_targets(Device& device, std::span<const TokenIds> inputs, std::span<const TokenIds> row_labels);
  // By label, after a pass that has scored them.
  std::vector<LabelScore> read_scores(Device& device, int64_t vocabulary) const;

  // Where each prompt starts among the prefilled tokens, and then where the last one ends.
  const std::vector<int32_t>& prompt_offsets() const { return prompt_offsets_; }

  PackedTokens prompts;
  PackedTokens targets;
  // One row for each label.
  Tensor label_places;  // int32: which of the targets it follows
  Tensor labels;        // int32
  Tensor summaries;     // fp32, a LogitSummary
  // int32 [decode rows, 1]
  Tensor decode_ids;
  Tensor decode_positions;

 private:
  bool has_encoder_;
  std::vector<int32_t> prompt_offsets_;
};

}  // namespace partita
