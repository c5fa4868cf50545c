#pragma once

#include <set>
#include <string_view>

#include "model/limits.h"

namespace partita {

// The ways in which a batch goes through the model, in the order that a plan expects them. `prefill` runs the encoder,
// which serves both decoding and scoring. Without one, it is a step of generation that has chunks of prompts. `train`
// is forward and backward over a micro-batch.
enum class PassKind { train, prefill, decode, score };

std::string_view name_of(PassKind kind);

// The work that an engine has memory for. Plans are made from this, and never from rows.
struct Capacity {
  std::set<PassKind> passes;
  BatchLimits training;
  BatchLimits inference;  // its cache_slots are all that the rows could use, of which a plan gives what memory allows
  int64_t least_cache_slots = 0;  // for the longest sequence alone
  // What the engine's callers allocate themselves.
  int64_t search_bytes = 0;
  int64_t logit_bytes = 0;
  int64_t host_logit_bytes = 0;

  bool has(PassKind kind) const { return passes.contains(kind); }
  bool operator==(const Capacity&) const = default;
};

// The least capacity that holds both.
Capacity covering(const Capacity& one, const Capacity& other);

// `grown`, with up to a quarter more tokens wherever it has outgrown `before`, so that rows of about the same lengths
// will fit too.
Capacity with_headroom(Capacity grown, const Capacity& before);

}  // namespace partita
