#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "io/settings.h"

namespace partita {

// Calls `visit` with each of the first `max_rows` objects of a JSON Lines file, passing over blank lines.
// A row's origin is "<file>, line <n>".
void for_each_json_line(const std::filesystem::path& path, int64_t max_rows,
                        const std::function<void(const Settings&)>& visit);

}  // namespace partita
