#pragma once

#include <cstdint>
#include <string_view>

#include "core/printable.h"

namespace partita {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

// The offset of the first byte that is not UTF-8, or npos.
size_t find_invalid_utf8(std::string_view text);

// Throws an InputError that names the line at fault. `text` starts at `first_line` of `file`.
void require_utf8(std::string_view text, std::string_view file, int64_t first_line = 1);

}  // namespace partita
