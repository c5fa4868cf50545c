#include "io/companion_files.h"

#include <array>

#include "io/files.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfig = "config.json";
constexpr const char* kGenerationConfig = "generation_config.json";
constexpr std::array kTokenizerFiles{
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",  "vocab.json",
    "merges.txt",     "spiece.model",          "tokenizer.model",         "chat_template.jinja"};

// Some releases of transformers saved the arguments of from_pretrained in their configs.
bool remove_access_token(Json& config) { return config.erase("token") + config.erase("use_auth_token") > 0; }

std::string text_of(const Json& config) { return config.dump(2) + "\n"; }

std::string read_companion(const fs::path& path) {
  if (path.string().ends_with("_config.json")) {
    if (Json config = read_json_object(path); remove_access_token(config)) return text_of(config);
  }
  return read_file(path);
}

}  // namespace

CompanionFiles::CompanionFiles(const fs::path& model_folder, const fs::path& tokenizer_folder)
    : config_(read_json_object(model_folder / kConfig)) {
  remove_access_token(config_);
  const auto keep = [this](const fs::path& path) {
    if (fs::exists(path)) texts_[path.filename()] = read_companion(path);
  };
  if (!tokenizer_folder.empty()) {
    for (const char* name : kTokenizerFiles) keep(tokenizer_folder / name);
  }
  has_tokenizer_ = !texts_.empty();
  keep(model_folder / kGenerationConfig);
}

void CompanionFiles::set_dtype(DType dtype) {
  const char* name = "float32";
  if (dtype != DType::f32) name = dtype == DType::bf16 ? "bfloat16" : "float16";
  config_["dtype"] = name;
  config_["torch_dtype"] = name;  // its name before transformers 4.56
}

void CompanionFiles::write(const fs::path& folder) const {
  const auto replace = [&](const char* name) {
    if (const auto found = texts_.find(name); found != texts_.end()) {
      write_file_atomically(folder / name, found->second);
    } else {
      fs::remove(folder / name);
    }
  };
  if (has_tokenizer_) {
    for (const char* name : kTokenizerFiles) replace(name);
  }
  replace(kGenerationConfig);
  write_file_atomically(folder / kConfig, text_of(config_));
}

}  // namespace partita
