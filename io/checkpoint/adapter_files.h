#pragma once

#include <filesystem>

// The files of a PEFT adapter's folder.
namespace partita {

constexpr const char* kAdapterConfig = "adapter_config.json";
constexpr const char* kAdapterWeights = "adapter_model.safetensors";
constexpr const char* kAdapterPickle = "adapter_model.bin";
constexpr const char* kBaseNameKey = "base_model_name_or_path";

inline bool holds_adapter(const std::filesystem::path& folder) {
  std::error_code ignored;
  return exists(folder / kAdapterConfig, ignored);
}

}  // namespace partita
