#include "text/tokenizer/tokenizer_folder.h"

#include <algorithm>
#include <unordered_map>

#include "core/error.h"
#include "text/tokenizer/byte_level_conversion.h"
#include "text/tokenizer/byte_model.h"
#include "text/tokenizer/class_languages.h"
#include "text/tokenizer/class_stages.h"
#include "text/tokenizer/configured_tokens.h"
#include "text/tokenizer/numbered_pieces.h"
#include "text/tokenizer/sentencepiece_conversion.h"
#include "text/tokenizer/tokenizer_json.h"

namespace partita {
namespace {

using enum TokenizerClass;

constexpr std::string_view kPipelineFile = "tokenizer.json";
constexpr std::string_view kT5File = "spiece.model";
constexpr std::string_view kLlamaFile = "tokenizer.model";
constexpr std::string_view kVocabularyFile = "vocab.json";
constexpr std::string_view kMergesFile = "merges.txt";
constexpr std::string_view kFairseqFile = "sentencepiece.bpe.model";
constexpr std::string_view kMarianFile = "source.spm";
constexpr std::string_view kConfigFile = "tokenizer_config.json";

// ByT5 has no vocabulary, so only the name of its class shows that there is a tokenizer.
bool names_byte_class(const std::filesystem::path& folder) {
  const auto names_it = [&](std::string_view file) {
    return read_optional_file(folder / file)["tokenizer_class"].values() == name_of(kByT5);
  };
  return names_it(kConfigFile) || names_it("config.json");
}

// The file that the vocabulary comes from, or empty.
std::string_view main_file(const std::filesystem::path& folder) {
  const auto has = [&folder](std::string_view name) {
    std::error_code ignored;
    return std::filesystem::exists(folder / name, ignored);
  };
  for (const std::string_view name : {kPipelineFile, kT5File, kLlamaFile, kFairseqFile, kMarianFile}) {
    if (has(name)) return name;
  }
  if (has(kVocabularyFile) && has(kMergesFile)) return kVocabularyFile;
  return names_byte_class(folder) ? kConfigFile : "";
}

class FolderReader {
 public:
  FolderReader(const std::filesystem::path& folder, Settings config, const std::filesystem::path& beside)
      : folder_(folder), config_(std::move(config)), model_config_(read_optional_file(beside / "config.json")) {
    recipe_.kind = find_tokenizer_class(config_, model_config_);
  }

  TokenizerRecipe read(std::string_view file) && {
    if (const Settings files = config_["fast_tokenizer_files"]; !files.values().empty()) {
      files.refuse(
          fmt::format("that is not supported; remove it, and name the right one of its files {}", kPipelineFile));
    }
    recipe_.origin = (folder_ / file).string();
    is_one_of({kByT5, kM2m100, kMarian}) ? read_whole_text_models() : read_stages(file);
    read_languages();
    // transformers ignores add_bos_token and add_eos_token beside tokenizer.json.
    frame(/*obeys_config=*/file != kPipelineFile);
    recipe_.end_token = named("eos_token");
    recipe_.named_tokens = tokens_.named;
    if (recipe_.kind == kCodeLlama) recipe_.fill_token = named("fill_token");
    return std::move(recipe_);
  }

 private:
  void read_stages(std::string_view file) {
    const auto path = folder_ / file;
    if (file == kPipelineFile) read_pipeline(path);
    if (file == kT5File) read_t5_model(path);
    if (file == kLlamaFile) read_llama_model(path);
    if (file == kFairseqFile) read_fairseq_model(path);
    if (file == kVocabularyFile) read_byte_level_files(path);
    if (file == kMarianFile) refuse_class(name_of(kMarian));
    if (file == kConfigFile) refuse_class(name_of(kByT5));
    if (recipe_.kind != kGeneric) use_class_stages(recipe_.stages, recipe_.kind, config_);
    fix_mistral_pattern(recipe_.stages, config_, model_config_);
  }

  void read_whole_text_models() {
    add_tokens(default_tokens(recipe_.kind), nullptr);
    const auto text_of = [&](const char* key) { return named(key).value_or(""); };
    const NumberedPieces::Options options{text_of("unk_token"), appended_language_tokens(recipe_.kind, config_),
                                          recipe_.kind == kMarian};
    const auto pieces = [&](std::string_view model, std::string_view vocabulary) {
      return std::make_shared<NumberedPieces>(folder_ / model, folder_ / vocabulary, options);
    };
    if (recipe_.kind == kByT5) {
      recipe_.source_model = recipe_.target_model =
          std::make_shared<ByteModel>(std::vector{text_of("pad_token"), text_of("eos_token"), text_of("unk_token")});
    } else if (recipe_.kind == kM2m100) {
      recipe_.source_model = recipe_.target_model = pieces(kFairseqFile, kVocabularyFile);
    } else {
      recipe_.source_model = pieces(kMarianFile, kVocabularyFile);
      recipe_.target_model =
          pieces("target.spm", config_["separate_vocabs"].flag_or(false) ? "target_vocab.json" : kVocabularyFile);
    }
  }

  void read_languages() {
    std::vector<std::string> numbered;
    numbered.reserve(tokens_.numbered.size());
    for (const auto& [id, text] : tokens_.numbered) numbered.push_back(text);
    for (int32_t id = 0; recipe_.kind == kMarian && id < recipe_.source_model->size(); ++id)
      numbered.emplace_back(recipe_.source_model->piece(id));
    recipe_.languages = read_language_codes(recipe_.kind, config_, numbered);
    if (recipe_.kind == kNllb && recipe_.languages.tokens.empty()) {
      throw InputError("no file in {} gives the ids of NLLB's language codes; add the model's {}", folder_.string(),
                       kPipelineFile);
    }
    if (!recipe_.languages.frames_texts()) return;
    // Where a folder's list leaves the codes out, transformers would decode them as text.
    Json& added = recipe_.stages["added_tokens"];
    for (const auto& [code, text] : recipe_.languages.tokens) {
      const auto is_it = [&wanted = text](const Json& token) { return token["content"] == wanted; };
      const auto listed = std::find_if(added.begin(), added.end(), is_it);
      (listed != added.end() ? *listed : added.emplace_back(Json{{"content", text}}))["special"] = true;
    }
  }

  void read_pipeline(const std::filesystem::path& path) {
    recipe_.stages = read_tokenizer_json(path);
    const Settings stages = Settings::strict_view(recipe_.stages, recipe_.origin);
    if (!suits_class(stages, recipe_.kind)) {
      // The generic class would put the file's one language before every text.
      if (is_one_of({kMbart, kMbart50, kNllb}))
        throw InputError("{} does not hold a vocabulary of {}", recipe_.origin, name_of(recipe_.kind));
      recipe_.kind = kGeneric;
    }
    if (recipe_.kind == kGeneric) round_scores(recipe_.stages);
    Json defaults = default_tokens(recipe_.kind);
    const Settings padding = stages["padding"]["pad_token"];
    if (is_one_of({kGeneric, kLlama, kCodeLlama}) && !padding.is_null()) defaults["pad_token"] = padding.text();
    add_tokens(defaults, nullptr);
  }

  void read_t5_model(const std::filesystem::path& path) {
    require_class({kT5, kPegasus, kGeneric}, "T5Tokenizer, PegasusTokenizer");
    if (recipe_.kind == kGeneric) recipe_.kind = kT5;
    take(recipe_.kind == kT5 ? convert_t5_model(path, config_) : convert_pegasus_model(path, config_), recipe_.kind);
  }

  void read_fairseq_model(const std::filesystem::path& path) {
    require_class({kMbart, kMbart50, kNllb}, "M2M100Tokenizer, MBartTokenizer, MBart50Tokenizer, NllbTokenizer");
    take(convert_fairseq_model(path, recipe_.kind, config_), recipe_.kind);
  }

  void take(ConvertedModel model, TokenizerClass gives_defaults) {
    recipe_.stages = std::move(model.stages);
    add_tokens(default_tokens(gives_defaults), model.symbols);
  }

  void read_llama_model(const std::filesystem::path& path) {
    require_class({kLlama, kCodeLlama, kGemma, kGeneric}, "LlamaTokenizer, CodeLlamaTokenizer, GemmaTokenizer");
    take(convert_bpe_model(path), recipe_.kind == kGeneric ? kLlama : recipe_.kind);
    if (recipe_.kind != kGeneric) return;
    use_generic_stages(recipe_.stages);
    rename_pieces();
  }

  void read_byte_level_files(const std::filesystem::path& path) {
    require_class({kBart, kGpt2, kGptNeoX, kQwen2}, "BartTokenizer, GPT2Tokenizer, GPTNeoXTokenizer, Qwen2Tokenizer");
    recipe_.stages = convert_byte_level_files(path, folder_ / kMergesFile);
    recipe_.origin += fmt::format(" with {}", kMergesFile);
    add_tokens(default_tokens(recipe_.kind), nullptr);
  }

  bool is_one_of(std::initializer_list<TokenizerClass> kinds) const {
    return std::ranges::count(kinds, recipe_.kind) > 0;
  }

  void require_class(std::initializer_list<TokenizerClass> kinds, std::string_view names) const {
    if (!is_one_of(kinds)) refuse_class(names);
  }

  [[noreturn]] void refuse_class(std::string_view names) const {
    if (overrules_class(config_, model_config_))
      model_config_["model_type"].refuse(fmt::format("the tokenizer of such a model needs its {}", kPipelineFile));
    const bool only_model_names_it =
        config_["tokenizer_class"].is_null() && !model_config_["tokenizer_class"].is_null();
    const Settings name = (only_model_names_it ? model_config_ : config_)["tokenizer_class"];
    name.refuse_unsupported(fmt::format("{}, or a folder with {}", names, kPipelineFile));
  }

  void add_tokens(const Json& defaults, const Json& symbols) {
    const Settings saved = Settings::strict_view(recipe_.stages, recipe_.origin)["added_tokens"];
    tokens_ = read_configured_tokens(folder_, config_, {recipe_.kind, saved, defaults, symbols});
    recipe_.stages["added_tokens"] = std::move(tokens_.list);
  }

  // A new token with the id of a piece takes that piece's place.
  void rename_pieces() {
    Json& vocabulary = recipe_.stages["model"]["vocab"];
    std::map<int32_t, std::string> pieces;
    std::unordered_map<std::string, int32_t> ids;
    for (const auto& item : vocabulary.items()) {
      pieces[item.value()] = item.key();
      ids[item.key()] = item.value();
    }
    for (const auto& [id, text] : tokens_.numbered) {
      if (!pieces.contains(id) || ids.contains(text)) continue;
      ids.erase(pieces.at(id));
      ids[text] = id;
    }
    vocabulary = ids;
  }

  void frame(bool obeys_config) {
    const auto asks = [&](const char* key, bool fallback) {
      return obeys_config ? config_[key].flag_or(fallback) : fallback;
    };
    const bool only_closes = is_one_of({kByT5, kM2m100, kMarian, kMbart, kMbart50, kNllb, kPegasus, kT5});
    if (only_closes || is_one_of({kBart, kCodeLlama, kGptNeoX})) recipe_.stages.erase("post_processor");
    if (recipe_.kind == kBart) {
      recipe_.opening_token = named("cls_token");
      recipe_.closing_token = named("sep_token");
    } else if (only_closes) {
      recipe_.closing_token = named("eos_token");
    } else {
      if (asks("add_bos_token", recipe_.kind == kCodeLlama)) recipe_.opening_token = named("bos_token");
      if (asks("add_eos_token", false)) recipe_.closing_token = named("eos_token");
    }
  }

  std::optional<std::string> named(const std::string& key) const {
    return tokens_.named.contains(key) ? std::optional(tokens_.named.at(key)) : std::nullopt;
  }

  std::filesystem::path folder_;
  Settings config_;
  Settings model_config_;
  TokenizerRecipe recipe_;
  ConfiguredTokens tokens_;
};

}  // namespace

bool has_tokenizer_files(const std::filesystem::path& folder) { return !main_file(folder).empty(); }

TokenizerRecipe read_tokenizer_folder(const std::filesystem::path& folder, const Settings& config,
                                      const std::filesystem::path& beside) {
  const std::string_view file = main_file(folder);
  if (file.empty()) {
    throw InputError("{} has no tokenizer: it needs {}, {}, {}, {}, {}, or {} with {}", folder.string(), kPipelineFile,
                     kT5File, kLlamaFile, kFairseqFile, kMarianFile, kVocabularyFile, kMergesFile);
  }
  return FolderReader(folder, config, beside).read(file);
}

std::optional<std::string> class_for_copy(const std::filesystem::path& folder, const std::filesystem::path& beside,
                                          const std::filesystem::path& model_folder) {
  const Settings config = read_optional_file(folder / kConfigFile);
  const TokenizerClass kind = read_tokenizer_folder(folder, config, beside).kind;
  const Settings model_config = model_folder.empty() ? Settings() : read_optional_file(model_folder / "config.json");
  if (kind == find_tokenizer_class(config, model_config)) return std::nullopt;
  return name_of(kind);
}

}  // namespace partita
