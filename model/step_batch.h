#pragma once

#include "core/arena.h"
#include "model/buffer_needs.h"
#include "model/limits.h"

namespace partita {

// What the launch of a CachedAttentionOp needs to know of its work.
struct AttentionShape {
  int64_t items = 0;         // to launch for; the device has their true number
  int64_t split_tokens = 0;  // the first so many tokens may have partial results
  int64_t keys_read = 0;     // as in AttentionWork, like the rest
  int64_t scores = 0;
  bool has_beams = false;
};

// The device memory for one kind of layer's AttentionWork.
class AttentionLists {
 public:
  AttentionLists(Arena& arena, int64_t tokens, int64_t split_tokens, const Tensor& partials);

  const AttentionWork& room() const { return room_; }
  AttentionWork work() const;

  AttentionShape shape;  // of what was last written into the room

 private:
  AttentionWork room_;
};

// The tokens of one step of generation. The first `sampled` each get logits. The others are chunks of prompts, or of
// sequences that are computed again, and only fill the KV cache. The host writes all of it before the step.
struct StepBatch {
  StepBatch(Arena& arena, const BufferNeeds& needs, const BatchLimits& capacity);

  // Then no token attends to another of the step.
  bool only_decodes() const { return tokens == sampled; }

  int64_t tokens = 0;
  int64_t sampled = 0;
  // int32 [step tokens, 1]
  Tensor ids;
  Tensor positions;
  Tensor slots;
  Tensor window_slots;  // only written if the KV cache has those
  Tensor partials;      // for both of the next
  AttentionLists self_attention;
  AttentionLists cross_attention;
};

}  // namespace partita
