#pragma once

#include <filesystem>

namespace partita {

// The folder from which to read a model's weights. That is `folder`, unless they are only in pytorch_model.bin. They
// are then converted, once, into a folder of the cache: PARTITA_CACHE, or partita/ in the user's.
std::filesystem::path folder_of_safetensors(const std::filesystem::path& folder);

}  // namespace partita
