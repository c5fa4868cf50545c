#include "runtime/engine/capacity.h"

#include <array>
#include <bit>

#include "core/tensor.h"

namespace partita {

std::string_view name_of(PassKind kind) {
  constexpr std::array<std::string_view, 4> kNames{"forward and backward", "prefill", "decode step", "score"};
  return kNames.at(static_cast<size_t>(kind));
}

Capacity Capacity::training_part() const {
  return has(PassKind::train) ? Capacity{{PassKind::train}, training} : Capacity();
}

Capacity covering(const Capacity& one, const Capacity& other) {
  Capacity both{one.passes,
                covering(one.training, other.training),
                covering(one.inference, other.inference),
                std::max(one.search_bytes, other.search_bytes),
                std::max(one.logit_bytes, other.logit_bytes),
                std::max(one.host_logit_bytes, other.host_logit_bytes)};
  both.passes.insert(other.passes.begin(), other.passes.end());
  return both;
}

Capacity with_headroom(Capacity grown, const Capacity& before) {
  constexpr int64_t kFewestTokens = 256;  // which cost next to nothing
  for (const auto part : {&Capacity::training, &Capacity::inference}) {
    for (const auto limit : {&BatchLimits::prompt_tokens, &BatchLimits::target_tokens, &BatchLimits::longest}) {
      int64_t& tokens = grown.*part.*limit;
      if (tokens <= before.*part.*limit) continue;
      const auto unit =
          static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(tokens, kFewestTokens))) / 8);
      tokens = std::max(round_up(tokens + unit, unit), kFewestTokens);
    }
  }
  return grown;
}

}  // namespace partita
