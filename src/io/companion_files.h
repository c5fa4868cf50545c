#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "core/dtype.h"
#include "io/json.h"

namespace partita {

// All of a model's folder but its weights: the config, the generation config and the tokenizer. They are held in
// memory, since the folders that they came from may be overwritten or deleted while training goes on.
class CompanionFiles {
 public:
  // `tokenizer_folder` may be empty, or hold no tokenizer. An access token that a file holds is left out.
  CompanionFiles(const std::filesystem::path& model_folder, const std::filesystem::path& tokenizer_folder);

  Json& config() { return config_; }
  void set_dtype(DType dtype);

  // Replaces the folder's own, and removes those that would be read along with these, or in their place.
  void write(const std::filesystem::path& folder) const;

 private:
  Json config_;
  std::map<std::string, std::string> texts_;
  bool has_tokenizer_ = false;
};

}  // namespace partita
