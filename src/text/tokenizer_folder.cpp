#include "text/tokenizer_folder.h"

#include <algorithm>

#include "core/error.h"
#include "text/byte_level_conversion.h"
#include "text/configured_tokens.h"
#include "text/sentencepiece_conversion.h"
#include "text/tokenizer_json.h"

namespace partita {
namespace {

using nlohmann::json;
using enum TokenizerClass;

constexpr std::string_view kPipelineFile = "tokenizer.json";
constexpr std::string_view kT5File = "spiece.model";
constexpr std::string_view kLlamaFile = "tokenizer.model";
constexpr std::string_view kVocabularyFile = "vocab.json";
constexpr std::string_view kMergesFile = "merges.txt";

// The file that the stages come from, or empty.
std::string_view main_file(const std::filesystem::path& folder) {
  const auto has = [&folder](std::string_view name) {
    std::error_code ignored;
    return std::filesystem::exists(folder / name, ignored);
  };
  for (const std::string_view name : {kPipelineFile, kT5File, kLlamaFile}) {
    if (has(name)) return name;
  }
  return has(kVocabularyFile) && has(kMergesFile) ? kVocabularyFile : "";
}

class FolderReader {
 public:
  FolderReader(const std::filesystem::path& folder, Field config)
      : folder_(folder),
        config_(std::move(config)),
        model_document_(read_optional_tokenizer_json(folder / "config.json")),
        model_config_(model_document_, (folder / "config.json").string()) {
    recipe_.kind = find_tokenizer_class(config_, model_config_);
  }

  TokenizerRecipe read(std::string_view file) && {
    const auto path = folder_ / file;
    recipe_.origin = path.string();
    if (file == kPipelineFile) read_pipeline(path);
    if (file == kT5File) read_t5_model(path);
    if (file == kLlamaFile) read_llama_model(path);
    if (file == kVocabularyFile) read_byte_level_files(path);
    recipe_.end_token = named("eos_token");
    return std::move(recipe_);
  }

 private:
  // transformers ignores add_bos_token and add_eos_token beside this file.
  void read_pipeline(const std::filesystem::path& path) {
    recipe_.stages = read_tokenizer_json(path);
    const Field stages(recipe_.stages, recipe_.origin);
    const bool is_plain_byte_level = stages["pre_tokenizer"]["type"].json() == "ByteLevel";
    if (is_plain_byte_level && (recipe_.kind == kBart || recipe_.kind == kGpt2)) {
      const bool in_file = stages["pre_tokenizer"]["add_prefix_space"].flag_or(true);
      recipe_.stages["pre_tokenizer"]["add_prefix_space"] = config_["add_prefix_space"].flag_or(in_file);
    }
    add_tokens(recipe_.kind, nullptr);
  }

  void read_t5_model(const std::filesystem::path& path) {
    require_class({kT5, kGeneric}, "T5Tokenizer");
    ConvertedModel model = convert_t5_model(path, config_);
    recipe_.stages = std::move(model.stages);
    add_tokens(kT5, model.symbols);
    recipe_.closing_token = named("eos_token");
  }

  void read_llama_model(const std::filesystem::path& path) {
    require_class({kLlama, kGeneric}, "LlamaTokenizer");
    ConvertedModel model = convert_bpe_model(path, config_, recipe_.kind);
    recipe_.stages = std::move(model.stages);
    add_tokens(kLlama, model.symbols);
    frame_as_configured();
  }

  void read_byte_level_files(const std::filesystem::path& path) {
    require_class({kBart, kGpt2, kQwen2}, "BartTokenizer, GPT2Tokenizer, Qwen2Tokenizer");
    recipe_.stages = convert_byte_level_files(path, folder_ / kMergesFile, config_, recipe_.kind);
    recipe_.origin += fmt::format(" with {}", kMergesFile);
    add_tokens(recipe_.kind, nullptr);
    if (recipe_.kind != kBart) return frame_as_configured();
    recipe_.opening_token = named("cls_token");
    recipe_.closing_token = named("sep_token");
  }

  void require_class(std::initializer_list<TokenizerClass> kinds, std::string_view names) const {
    if (std::ranges::find(kinds, recipe_.kind) != kinds.end()) return;
    const bool only_model_names_it =
        config_["tokenizer_class"].is_null() && !model_config_["tokenizer_class"].is_null();
    const Field name = (only_model_names_it ? model_config_ : config_)["tokenizer_class"];
    name.refuse_unsupported(fmt::format("{}, or a folder with {}", names, kPipelineFile));
  }

  void add_tokens(TokenizerClass defaults, const json& symbols) {
    const Field saved = Field(recipe_.stages, recipe_.origin)["added_tokens"];
    ConfiguredTokens tokens = read_configured_tokens(folder_, config_, saved, defaults, symbols);
    recipe_.stages["added_tokens"] = std::move(tokens.list);
    named_ = std::move(tokens.named);
  }

  void frame_as_configured() {
    if (config_["add_bos_token"].flag_or(false)) recipe_.opening_token = named("bos_token");
    if (config_["add_eos_token"].flag_or(false)) recipe_.closing_token = named("eos_token");
  }

  std::optional<std::string> named(const std::string& key) const {
    return named_.contains(key) ? std::optional(named_.at(key)) : std::nullopt;
  }

  std::filesystem::path folder_;
  Field config_;
  json model_document_;
  Field model_config_;
  TokenizerRecipe recipe_;
  std::map<std::string, std::string> named_;
};

}  // namespace

bool has_tokenizer_files(const std::filesystem::path& folder) { return !main_file(folder).empty(); }

TokenizerRecipe read_tokenizer_folder(const std::filesystem::path& folder, const Field& config) {
  const std::string_view file = main_file(folder);
  if (file.empty()) {
    throw InputError("{} has no tokenizer: it needs {}, {}, {}, or {} with {}", folder.string(), kPipelineFile, kT5File,
                     kLlamaFile, kVocabularyFile, kMergesFile);
  }
  return FolderReader(folder, config).read(file);
}

}  // namespace partita
