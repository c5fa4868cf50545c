#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "io/hub.h"
#include "model/spec.h"
#include "runtime/job/keys/model_keys.h"
#include "text/tokenizer/tokenizer.h"

namespace partita {

// What a model's folder says, apart from its weights. It is read once, so that later calls need no file.
struct ModelFolder {
  std::filesystem::path path;  // empty for a model that is only a config
  Settings config;
  // Its vocabulary covers the tokenizer's. Its tensors' names may not be the checkpoint's; a Model's spec has those.
  ModelSpec spec;
  std::shared_ptr<const Tokenizer> tokenizer;  // null if there is none
  std::filesystem::path tokenizer_path;

  // Reads the tokenizer that the job names, or else the folder's own, if it has one.
  void load_tokenizer(const ModelKeys& keys);
  // The token that closes a target: the tokenizer's, or else the config's first.
  std::optional<int32_t> end_token() const;

  // As stored_generation_settings. No file is read if the job names the same one as the job given to the second.
  Settings generation_config(const ModelKeys& keys) const;
  void keep_generation_config(const ModelKeys& keys);

  struct KeptGenerationConfig {
    std::optional<std::string> named;
    Settings values;
  };
  std::optional<KeptGenerationConfig> kept_generation_config;
};

HubOptions hub_options(const ModelKeys& keys);

// Reads config.json, from a folder or from the hub. It may throw InputError.
ModelFolder open_model_folder(const std::string& name, const ModelKeys& keys);

// The model of a checkpoint that holds an LM head only if its config unties it.
ModelSpec describe_from_config(const Settings& config);

}  // namespace partita
