#include "io/checkpoint/companion_files.h"

#include <algorithm>
#include <array>

#include "io/checkpoint/adapter_files.h"
#include "io/files.h"
#include "io/secrets.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr const char* kGenerationConfig = "generation_config.json";
constexpr const char* kTokenizerConfig = "tokenizer_config.json";
constexpr const char* kTokenMap = "special_tokens_map.json";
constexpr const char* kTemplateFolder = "additional_chat_templates";
constexpr const char* kOlderTemplateFile = "chat_template.json";
constexpr std::array kTokenizerFiles{"tokenizer.json",      kTokenizerConfig,  kTokenMap,
                                     "added_tokens.json",   "vocab.json",      "merges.txt",
                                     "spiece.model",        "tokenizer.model", "sentencepiece.bpe.model",
                                     "source.spm",          "target.spm",      "target_vocab.json",
                                     "chat_template.jinja", kOlderTemplateFile};
// How a multimodal model reads images. They stay with the model, whichever tokenizer it is given.
constexpr std::array kProcessorFiles{"preprocessor_config.json", "processor_config.json"};

// Relative to the folder.
std::vector<fs::path> tokenizer_files_in(const fs::path& folder) {
  std::vector<fs::path> names(kTokenizerFiles.begin(), kTokenizerFiles.end());
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / kTemplateFolder, ignored)) {
    if (entry.path().extension() == ".jinja") names.push_back(kTemplateFolder / entry.path().filename());
  }
  std::erase_if(names, [&](const fs::path& name) { return !fs::exists(folder / name); });
  return names;
}

// Some releases of transformers saved the arguments of from_pretrained in their configs.
std::string read_companion(const fs::path& path) {
  if (path.string().ends_with("_config.json")) {
    const Json config = read_json_object(path);
    if (const Json cleaned = without_secrets(config); cleaned != config) return as_text(cleaned);
  }
  return read_file(path);
}

bool holds(const fs::path& path, const std::string& text) {
  std::error_code ignored;
  return fs::file_size(path, ignored) == text.size() && read_file(path) == text;
}

}  // namespace

bool CompanionFiles::owns_name(const std::string& name) {
  return name == kConfig || name == kGenerationConfig || name == kTemplateFolder || name == kAdapterConfig ||
         std::ranges::count(kTokenizerFiles, name) > 0 || std::ranges::count(kProcessorFiles, name) > 0;
}

CompanionFiles::CompanionFiles(const fs::path& model_folder, const fs::path& tokenizer_folder)
    : config_(without_secrets(read_json_object(model_folder / kConfig))) {
  if (!tokenizer_folder.empty()) {
    for (const fs::path& name : tokenizer_files_in(tokenizer_folder))
      texts_[name] = read_companion(tokenizer_folder / name);
  }
  has_tokenizer_ = !texts_.empty();
  if (const fs::path path = model_folder / kGenerationConfig; fs::exists(path)) {
    texts_[kGenerationConfig] = read_companion(path);
  }
  for (const char* name : kProcessorFiles) {
    if (fs::exists(model_folder / name)) texts_[name] = read_companion(model_folder / name);
  }
}

void CompanionFiles::set_dtype(DType dtype) {
  const char* name = "float32";
  if (dtype != DType::f32) name = dtype == DType::bf16 ? "bfloat16" : "float16";
  config_["dtype"] = name;
  config_["torch_dtype"] = name;  // its name before transformers 4.56
}

void CompanionFiles::set_in(const char* file, const char* key, const Json& value) {
  std::string& text = texts_[file];
  Json values = text.empty() ? Json::object() : parse_json(text, file);
  value.is_null() ? void(values.erase(key)) : void(values[key] = value);
  text = as_text(values);
}

void CompanionFiles::set_tokenizer_class(const std::string& name) { set_in(kTokenizerConfig, "tokenizer_class", name); }

void CompanionFiles::set_languages(const Json& settings) {
  for (const auto& item : settings.items()) set_in(kTokenizerConfig, item.key().c_str(), item.value());
}

void CompanionFiles::set_chat_template(const std::string& source) {
  std::erase_if(texts_, [](const auto& file) { return file.first.parent_path() == kTemplateFolder; });
  texts_.erase(kOlderTemplateFile);
  set_in(kTokenizerConfig, "chat_template", nullptr);
  texts_["chat_template.jinja"] = source;
}

void CompanionFiles::set_end_token(const std::string& text, int32_t id) {
  set_in(kTokenizerConfig, "eos_token", text);
  if (texts_.contains(kTokenMap)) set_in(kTokenMap, "eos_token", text);
  config_["eos_token_id"] = id;
}

void CompanionFiles::set_generation_config(const Json& settings) {
  texts_[kGenerationConfig] = as_text(without_secrets(settings));
}

void CompanionFiles::set_adapter_config(const Json& settings) {
  texts_[kAdapterConfig] = as_text(without_secrets(settings));
}

std::map<fs::path, std::string> CompanionFiles::all_texts() const {
  std::map<fs::path, std::string> texts = texts_;
  if (!omits_config_) texts[kConfig] = as_text(config_);
  return texts;
}

void CompanionFiles::write(const fs::path& folder) const {
  for (const auto& [name, text] : all_texts()) {
    fs::create_directories((folder / name).parent_path());
    write_file_atomically(folder / name, text);
  }
}

bool CompanionFiles::are_in(const fs::path& folder) const {
  const auto is_there = [&](const auto& file) { return holds(folder / file.first, file.second); };
  return stale_in(folder).empty() && std::ranges::all_of(all_texts(), is_there);
}

std::vector<fs::path> CompanionFiles::stale_in(const fs::path& folder) const {
  // A tokenizer that a user has put beside a model without one stays, unless the model changes.
  bool replaces_tokenizer = has_tokenizer_;
  if (!has_tokenizer_ && fs::exists(folder / kConfig)) {
    const Json theirs = Json::parse(read_file(folder / kConfig), nullptr, /*allow_exceptions=*/false);
    for (const char* key : {"model_type", "vocab_size"}) {
      replaces_tokenizer |= theirs.contains(key) && theirs[key] != config_.value(key, Json());
    }
  }
  std::vector<fs::path> names = replaces_tokenizer ? tokenizer_files_in(folder) : std::vector<fs::path>();
  if (replaces_tokenizer) names.insert(names.end(), kProcessorFiles.begin(), kProcessorFiles.end());
  names.insert(names.end(), {kGenerationConfig, kAdapterConfig});
  if (omits_config_) names.emplace_back(kConfig);
  std::erase_if(names, [&](const fs::path& name) { return texts_.contains(name) || !fs::exists(folder / name); });
  return names;
}

}  // namespace partita
