#include "runtime/engine/capacity.h"

#include <array>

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

}  // namespace partita
