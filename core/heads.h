#pragma once

#include <cstdint>

namespace partita {

// Those of one attention layer.
struct Heads {
  static constexpr int kLargestSize = 256;

  int count = 0;
  int size = 0;
  float score_scale = 1;
  int group = 1;   // neighbouring query heads that share a head of keys and values
  int window = 0;  // a query sees at most this many keys, the last being its own; 0 for no limit
  float cap = 0;   // if above 0, a scaled score s becomes cap * tanh(s / cap); never with a position bias

  constexpr int64_t width() const { return static_cast<int64_t>(count) * size; }
  constexpr int64_t key_width() const { return width() / group; }
  constexpr int first_key(int query) const { return window > 0 && query >= window ? query - window + 1 : 0; }
  bool operator==(const Heads&) const = default;
};

}  // namespace partita
