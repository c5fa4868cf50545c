#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/ops.h"

namespace partita {

// The attention layers of one kind that use the KV cache. They differ in their windows at most.
struct CachedAttention {
  Heads heads;
  bool has_table = false;    // of position biases
  std::vector<int> windows;  // of each layer

  int layers() const { return static_cast<int>(windows.size()); }
  int widest_window() const { return windows.empty() ? 0 : std::ranges::max(windows); }

  // Returns the new layer's index.
  int add_layer(const Heads& own, bool own_has_table) {
    heads = own;
    has_table = own_has_table;
    windows.push_back(own.window);
    return layers() - 1;
  }
};

// Of the linear layers that have LoRA. Widths are values a token, and all are 0 without it.
struct LowRankNeeds {
  int64_t saved = 0;    // the reduced inputs of all of them
  int64_t reduced = 0;  // the widest of those, like the next two
  int64_t outputs = 0;
  int64_t wide = 0;            // one module's inputs or outputs
  int64_t wide_in_chunks = 0;  // the same, for modules that get a chunk of tokens at a time
  uint32_t modules = 0;
};

// Of the layers that have experts, which are all alike in these.
struct ExpertNeeds {
  int count = 0;
  int chosen = 0;
  int shared = 0;  // 1 or 0
  int layers = 0;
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

  // The same for a branch that takes its tokens in chunks.
  void need_chunk_scratch(int64_t projected, int64_t mixed) {
    chunk_projected_ = std::max(chunk_projected_, projected);
    chunk_mixed_ = std::max(chunk_mixed_, mixed);
  }

  // For a layer to hold in fp32.
  void need_sums(int64_t width) { sums_ = std::max(sums_, width); }
  // Returns where they start among all layers' frequencies.
  int64_t add_frequencies(const std::vector<float>& own) {
    const int64_t start =
        std::search(frequencies_.begin(), frequencies_.end(), own.begin(), own.end()) - frequencies_.begin();
    if (start == std::ssize(frequencies_)) frequencies_.insert(frequencies_.end(), own.begin(), own.end());
    return start;
  }

  int64_t norms() const { return norms_; }
  // These two are in values, for so many tokens in all and in a chunk.
  int64_t projected(int64_t tokens, int64_t chunk) const {
    return std::max(tokens * projected_, chunk * chunk_projected_);
  }
  int64_t mixed(int64_t tokens, int64_t chunk) const { return std::max(tokens * mixed_, chunk * chunk_mixed_); }
  int64_t sums() const { return sums_; }
  const std::vector<float>& frequencies() const { return frequencies_; }

  CachedAttention self_attention;
  CachedAttention cross_attention;
  LowRankNeeds low_rank;
  ExpertNeeds experts;
  std::optional<int32_t> uncounted_token;  // as in SinusoidalPositions

 private:
  int64_t norms_ = 1;
  int64_t projected_ = 0;
  int64_t mixed_ = 0;
  int64_t chunk_projected_ = 0;
  int64_t chunk_mixed_ = 0;
  int64_t sums_ = 0;
  std::vector<float> frequencies_;
};

}  // namespace partita
