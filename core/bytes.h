#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace partita {

// An empty tensor may have a null address, which memcpy does not take even for no bytes.
inline void copy_bytes(void* target, const void* source, int64_t count) {
  std::copy_n(static_cast<const std::byte*>(source), count, static_cast<std::byte*>(target));
}

}  // namespace partita
