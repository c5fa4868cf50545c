#include "model/kv_cache.h"

#include <numeric>

namespace partita {

KvCache::KvCache(Arena& arena, const std::vector<CacheEntry>& entries, DType dtype, const BatchLimits& capacity)
    : prompt_starts_(arena.take(DType::i32, capacity.decode_rows, 1)),
      prompt_lengths_(arena.take(DType::i32, capacity.decode_rows, 1)),
      row_offsets_(arena.take(DType::i32, capacity.sequences + 1, 1)),
      owners_(arena.take(DType::i32, capacity.decode_rows, capacity.decode_steps)) {
  for (const CacheEntry& entry : entries) {
    const auto take = [&](bool holds, int64_t tokens) {
      return arena.take(dtype, holds ? tokens : 0, 2 * entry.heads.key_width());
    };
    memories_.push_back({entry, take(entry.holds_prompts, capacity.prompt_tokens),
                         take(entry.holds_generated, capacity.decode_rows * capacity.decode_steps)});
  }
}

void KvCache::start_decoding(Device& device, std::vector<int32_t> prompt_offsets, int64_t width, bool rows_swap) {
  prompt_offsets_ = std::move(prompt_offsets);
  width_ = width;
  rows_swap_ = rows_swap;
  groups_have_moved_ = false;
  std::vector<int64_t> all(prompt_offsets_.size() - 1);
  std::iota(all.begin(), all.end(), 0);
  assign_groups(device, all, std::ssize(all));
}

void KvCache::keep_prompts(Device& device, std::span<const int64_t> kept, int64_t groups) {
  groups_have_moved_ = true;
  assign_groups(device, kept, groups);
}

void KvCache::assign_groups(Device& device, std::span<const int64_t> prompts, int64_t groups) {
  std::vector<int32_t> starts;
  std::vector<int32_t> lengths;
  for (int64_t group = 0; group < groups; ++group) {
    const int64_t prompt = prompts[group < std::ssize(prompts) ? group : 0];
    starts.insert(starts.end(), width_, prompt_offsets_[prompt]);
    lengths.insert(lengths.end(), width_, prompt_offsets_[prompt + 1] - prompt_offsets_[prompt]);
  }
  // A prompt that is not kept has no rows.
  std::vector<int32_t> offsets(row_offsets_.rows);
  for (const int64_t prompt : prompts) offsets[prompt + 1] = static_cast<int32_t>(width_);
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  device.write(prompt_starts_, starts);
  device.write(prompt_lengths_, lengths);
  device.write(row_offsets_, offsets);
}

Sequences KvCache::rows_by_prompt(int64_t groups) const {
  return {row_offsets_, groups_have_moved_ ? row_offsets_.rows - 1 : groups, width_};
}

std::optional<Tensor> KvCache::next_prompt_memory(int entry) const {
  for (const Memory& later : std::span(memories_).subspan(entry + 1)) {
    if (later.entry.holds_prompts) return later.prompts;
  }
  return std::nullopt;
}

void KvCache::attach(int entry, const BatchLimits& limits, DecodeAttentionOp& op) const {
  const Memory& memory = memories_[entry];
  op.most_keys = memory.most_keys(limits);
  if (memory.entry.holds_prompts) {
    op.prompt = KeyValues::halves(memory.prompts);
    op.prompt_starts = prompt_starts_.slice_rows(0, op.output.rows);
    op.prompt_lengths = prompt_lengths_.slice_rows(0, op.output.rows);
  }
  if (memory.entry.holds_generated) {
    op.cache = KeyValues::halves(memory.generated);
    op.capacity = owners_.cols;
    if (rows_swap_ || groups_have_moved_) op.owners = owners_;
  }
}

std::vector<int64_t> KvCache::length_classes(const BatchLimits& limits) const {
  std::vector<int64_t> classes;
  classes.reserve(memories_.size());
  for (const Memory& memory : memories_) {
    classes.push_back(
        DecodeAttentionOp::length_class(memory.entry.heads, memory.prompts.dtype, memory.most_keys(limits)));
  }
  return classes;
}

}  // namespace partita
