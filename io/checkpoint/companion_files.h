#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "core/dtype.h"
#include "io/json.h"

namespace partita {

// All of a model's folder but its weights: its configs, the tokenizer and its chat templates.
// They are held in memory, since the folders that they came from may be overwritten or deleted while training goes on.
class CompanionFiles {
 public:
  static constexpr const char* kConfig = "config.json";

  // Whether a file or subfolder of this name may be one of them.
  static bool owns_name(const std::string& name);

  // `tokenizer_folder` may be empty, or hold no tokenizer. A secret that a config holds is left out.
  CompanionFiles(const std::filesystem::path& model_folder, const std::filesystem::path& tokenizer_folder);

  Json& config() { return config_; }
  void set_dtype(DType dtype);
  void set_tokenizer_class(const std::string& name);
  // Keys of tokenizer_config.json, or null.
  void set_languages(const Json& settings);
  void set_chat_template(const std::string& source);
  void set_end_token(const std::string& text, int32_t id);
  void set_generation_config(const Json& settings);
  void set_adapter_config(const Json& settings);
  // For an adapter's export. Given a config.json, transformers would look for the base's weights beside it.
  void omit_config() { omits_config_ = true; }

  // Writes them into a folder that has none yet.
  void write(const std::filesystem::path& folder) const;
  // Whether these are the folder's own already.
  bool are_in(const std::filesystem::path& folder) const;
  // The folder's files that these would not replace, and that would be read along with them or in their place. Paths
  // are relative to the folder.
  std::vector<std::filesystem::path> stale_in(const std::filesystem::path& folder) const;

 private:
  std::map<std::filesystem::path, std::string> all_texts() const;
  // A null value removes the key.
  void set_in(const char* file, const char* key, const Json& value);

  Json config_;
  std::map<std::filesystem::path, std::string> texts_;  // all but the config
  bool has_tokenizer_ = false;
  bool omits_config_ = false;
};

}  // namespace partita
