#include "io/checkpoint/adapter_files.h"

#include "io/checkpoint/checkpoint.h"

namespace partita {

bool holds_adapter(const std::filesystem::path& folder) {
  std::error_code ignored;
  return exists(folder / kAdapterConfig, ignored);
}

bool holds_whole_model(const std::filesystem::path& folder) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return exists(folder / name, ignored); };
  return has("config.json") && (has(Checkpoint::kSingleFile) || has(Checkpoint::kIndexFile) ||
                                has("pytorch_model.bin") || has("pytorch_model.bin.index.json"));
}

}  // namespace partita
