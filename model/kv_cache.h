#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/arena.h"
#include "model/buffer_needs.h"
#include "model/limits.h"

namespace partita {

// The attention layers' keys and values, and the tables through which decode rows find theirs. A prompt's are stored
// once, and shared by its group of rows: its beams or samples. Each row then stores those of the tokens that it feeds.
// Keys never move. When a row takes over another's past, or finished groups leave, only the tables change.
class KvCache {
 public:
  KvCache(Arena& arena, const std::vector<CacheEntry>& entries, DType dtype, const BatchLimits& capacity);

  // Gives each prefilled prompt a group of `width` rows. `rows_swap` says that the search will rewrite `owners`.
  void start_decoding(Device& device, std::vector<int32_t> prompt_offsets, int64_t width, bool rows_swap);
  // Leaves `groups` groups. The first belong to the `kept` prompts, in increasing order, and the rest are padding.
  void keep_prompts(Device& device, std::span<const int64_t> kept, int64_t groups);

  int64_t width() const { return width_; }
  // For each prompt, the decode rows that attend to it.
  Sequences rows_by_prompt(int64_t groups) const;
  // int32 [decode rows, decode steps]: the row that stored each of a row's generated keys.
  const Tensor& owners() const { return owners_; }

  // T [prompt tokens, keys beside values]
  const Tensor& prompt_memory(int entry) const { return memories_[entry].prompts; }
  // That of the next entry that holds prompts, if there is one.
  std::optional<Tensor> next_prompt_memory(int entry) const;
  // Points the operation at the entry's keys and values. `limits` bound the lengths of the batch.
  void attach(int entry, const BatchLimits& limits, DecodeAttentionOp& op) const;
  // For each entry. Decode steps of one shape and the same classes can share a graph.
  std::vector<int64_t> length_classes(const BatchLimits& limits) const;

 private:
  struct Memory {
    CacheEntry entry;
    Tensor prompts;
    Tensor generated;  // row r's key i is at r * decode steps + i

    int64_t most_keys(const BatchLimits& limits) const {
      return (entry.holds_prompts ? limits.longest - limits.decode_steps : 0) +
             (entry.holds_generated ? limits.decode_steps : 0);
    }
  };

  void assign_groups(Device& device, std::span<const int64_t> prompts, int64_t groups);

  std::vector<Memory> memories_;
  // int32. By decode row, where its prompt starts and how long it is; by prompt, where its rows start.
  Tensor prompt_starts_;
  Tensor prompt_lengths_;
  Tensor row_offsets_;
  Tensor owners_;

  std::vector<int32_t> prompt_offsets_;
  int64_t width_ = 1;
  bool rows_swap_ = false;
  bool groups_have_moved_ = false;
};

}  // namespace partita
