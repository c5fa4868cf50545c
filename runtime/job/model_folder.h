#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "io/checksum.h"
#include "io/hub.h"
#include "model/spec.h"
#include "runtime/job/keys/adapter_keys.h"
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
  Checksum tokenizer_files;                           // of those that it and the chat template were made from
  bool borrows_tokenizer = false;                     // from the folder of another model
  std::shared_ptr<const ChatTemplate> chat_template;  // null if there is none

  // What the job's keys change in the tokenizer's files.
  struct Replacements {
    std::optional<std::string> chat_template;
    std::optional<std::string> end_token;  // the text of an added token
  };
  Replacements replacements;

  // With an adapter, `path`, `config` and these two are its base's.
  std::string name;  // a folder, or a hub name
  std::optional<std::string> revision;
  struct Adapter {
    Settings config;             // PEFT's LoraConfig
    std::filesystem::path path;  // an adapter's folder or a checkpoint
    std::string name;

    bool is_new() const { return path.empty(); }
  };
  std::optional<Adapter> adapter;

  // Returns the folder of the model's weights. The adapter's are then at hand too.
  std::filesystem::path fetch_weights(const ModelKeys& keys) const;
  // For a job that trains: the new adapter that the keys ask for, if any. If the folder has one, the keys may only
  // change its dropout.
  void choose_adapter(const AdapterKeys& keys);

  // Reads the tokenizer and the chat template that the job names, or else the folder's own, if it has them.
  void load_tokenizer(const ModelKeys& keys);
  // The tokenizer_class that a saved copy of the tokenizer must name, if its files would otherwise be read another way.
  std::optional<std::string> tokenizer_class_to_save() const;
  bool has_language_codes() const { return tokenizer && tokenizer->languages().place != LanguageCodes::Place::kNone; }
  // The token that closes a target: the job's, the tokenizer's, or else the config's first.
  std::optional<int32_t> end_token() const;
  // The token with which the chat template closes an assistant's turn. The first call asks the template.
  std::optional<int32_t> turn_end() const;

  // As stored_generation_settings. No file is read if the job names the same one as the job given to the second.
  Settings generation_config(const ModelKeys& keys) const;
  void keep_generation_config(const ModelKeys& keys);
  // The file that an adapter has in place of its base's, or null.
  Json adapters_generation_config() const;

  struct KeptGenerationConfig {
    std::optional<std::string> named;
    Settings values;
  };
  std::optional<KeptGenerationConfig> kept_generation_config;
  mutable std::optional<std::optional<int32_t>> kept_turn_end;
};

HubOptions hub_options(const ModelKeys& keys);

// `path` is where the adapter of this name lies. Like the next, it may throw InputError.
ModelFolder::Adapter open_adapter(const std::string& name, const std::filesystem::path& path);
// Reads config.json, from a folder or from the hub. For an adapter, that is its base's.
ModelFolder open_model_folder(const std::string& name, const ModelKeys& keys);

// The model of a checkpoint that holds an LM head only if its config unties it.
ModelSpec describe_from_config(const Settings& config);

}  // namespace partita
