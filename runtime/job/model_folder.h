#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "io/hub.h"
#include "model/spec.h"
#include "runtime/job/keys/model_keys.h"
#include "text/chat/chat_template.h"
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
  std::shared_ptr<const ChatTemplate> chat_template;  // null if there is none

  // What the job's keys change in the tokenizer's files.
  struct Replacements {
    std::optional<std::string> chat_template;
    std::optional<std::string> end_token;  // the text of an added token
  };
  Replacements replacements;

  // Reads the tokenizer and the chat template that the job names, or else the folder's own, if it has them.
  void load_tokenizer(const ModelKeys& keys);
  // The token that closes a target: the job's, the tokenizer's, or else the config's first.
  std::optional<int32_t> end_token() const;
  // The token with which the chat template closes an assistant's turn. The first call asks the template.
  std::optional<int32_t> turn_end() const;

  // As stored_generation_settings. No file is read if the job names the same one as the job given to the second.
  Settings generation_config(const ModelKeys& keys) const;
  void keep_generation_config(const ModelKeys& keys);

  struct KeptGenerationConfig {
    std::optional<std::string> named;
    Settings values;
  };
  std::optional<KeptGenerationConfig> kept_generation_config;
  mutable std::optional<std::optional<int32_t>> kept_turn_end;
};

HubOptions hub_options(const ModelKeys& keys);

// Reads config.json, from a folder or from the hub. It may throw InputError.
ModelFolder open_model_folder(const std::string& name, const ModelKeys& keys);

// The model of a checkpoint that holds an LM head only if its config unties it.
ModelSpec describe_from_config(const Settings& config);

}  // namespace partita
