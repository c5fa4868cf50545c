#include "runtime/engine/capacity.h"

#include <array>
#include <bit>

#include "core/tensor.h"

namespace partita {

std::string_view name_of(PassKind kind) {
  constexpr std::array<std::string_view, 4> kNames{"forward and backward", "prefill", "decode step", "score"};
  return kNames.at(static_cast<size_t>(kind));
}

Capacity covering(const Capacity& one, const Capacity& other) {
  Capacity both{one.passes,
                covering(one.training, other.training),
                covering(one.inference, other.inference),
                std::max(one.least_cache_slots, other.least_cache_slots),
                std::max(one.search_bytes, other.search_bytes),
                std::max(one.logit_bytes, other.logit_bytes),
                std::max(one.host_logit_bytes, other.host_logit_bytes)};
  both.passes.insert(other.passes.begin(), other.passes.end());
  return both;
}

Capacity with_headroom(Capacity grown, const Capacity& before) {
  static constexpr int64_t kFewestTokens = 256;  // which cost next to nothing
  const auto widen = [](int64_t& tokens, int64_t earlier) {
    if (tokens <= earlier) return;
    const auto unit = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(tokens, kFewestTokens))) / 8);
    tokens = std::max(round_up(tokens + unit, unit), kFewestTokens);
  };
  for (const auto part : {&Capacity::training, &Capacity::inference}) {
    for (const auto limit : {&BatchLimits::source_tokens, &BatchLimits::target_tokens, &BatchLimits::longest,
                             &BatchLimits::step_tokens, &BatchLimits::cache_slots, &BatchLimits::unshared_tokens}) {
      widen(grown.*part.*limit, before.*part.*limit);
    }
  }
  widen(grown.least_cache_slots, before.least_cache_slots);
  return grown;
}

}  // namespace partita
