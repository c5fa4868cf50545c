#pragma once

#include <filesystem>

#include "io/settings.h"

namespace partita {

// A job file or a DeepSpeed config: JSON if it is named *.json, otherwise YAML. YAML scalars stay text, for
// Settings to read as whatever type each key wants.
Settings read_config_file(const std::filesystem::path& path);

}  // namespace partita
