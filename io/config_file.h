#pragma once

#include <filesystem>

#include "io/setting.h"

namespace partita {

// A job file or a DeepSpeed config: JSON if it is named *.json, or opens with a brace and is not named as YAML. YAML
// scalars stay text, for Settings to read as whatever type each key wants. JSON may have comments, # among them, and
// trailing commas.
Settings read_config_file(const std::filesystem::path& path);

// A key whose value is an object, or such JSON as text. Empty if the key is absent.
Settings read_inline_config(const Setting& setting);
// The same, or the path of a file.
Settings read_named_or_inline_config(const Setting& setting);

}  // namespace partita
