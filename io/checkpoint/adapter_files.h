#pragma once

#include <filesystem>

// The files of a PEFT adapter's folder.
namespace partita {

constexpr const char* kAdapterConfig = "adapter_config.json";
constexpr const char* kAdapterWeights = "adapter_model.safetensors";
constexpr const char* kAdapterPickle = "adapter_model.bin";
constexpr const char* kBaseNameKey = "base_model_name_or_path";

bool holds_adapter(const std::filesystem::path& folder);
// Whether it has a model's own config.json and weights, with or without an adapter.
bool holds_whole_model(const std::filesystem::path& folder);

}  // namespace partita
