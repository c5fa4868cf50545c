#pragma once

#include <algorithm>
#include <vector>

#include "kernels/ops.h"

namespace partita {

// The keys and values that one attention layer keeps in the KV cache.
struct CacheEntry {
  Heads heads;
  bool holds_prompts = false;    // those of the prompts, which prefill writes
  bool holds_generated = false;  // those of the tokens that decode steps feed
};

// What a model's layers declare as they are built, and Scratch and KvCache then allocate. Widths are values a token.
class BufferNeeds {
 public:
  void need_norms(int64_t count) { norms_ = std::max(norms_, count); }
  // For a branch's first matmul to write, and for its last to read.
  void need_scratch(int64_t projected, int64_t mixed) {
    projected_ = std::max(projected_, projected);
    mixed_ = std::max(mixed_, mixed);
  }
  // Returns the entry's index.
  int add_cache_entry(const CacheEntry& entry) {
    cache_entries_.push_back(entry);
    return static_cast<int>(cache_entries_.size()) - 1;
  }

  int64_t norms() const { return norms_; }
  int64_t projected() const { return projected_; }
  int64_t mixed() const { return mixed_; }
  const std::vector<CacheEntry>& cache_entries() const { return cache_entries_; }

 private:
  int64_t norms_ = 1;
  int64_t projected_ = 0;
  int64_t mixed_ = 0;
  std::vector<CacheEntry> cache_entries_;
};

}  // namespace partita
