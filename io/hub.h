#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace partita {

struct HubOptions {
  std::optional<std::string> revision;
  std::optional<std::string> cache_dir;
  std::optional<std::string> token;
};

enum class HubFiles { settings, weights };

// The folder of a model: `name_or_path` itself if it is one, otherwise its place in the Hugging Face cache, with
// the wanted files downloaded by the official Python client. It may be an adapter's.
std::filesystem::path locate_model(const std::string& name_or_path, HubFiles files, const HubOptions& options);

}  // namespace partita
