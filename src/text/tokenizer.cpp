#include "text/tokenizer.h"

#include "core/error.h"
#include "text/added_tokens.h"
#include "text/decoders.h"
#include "text/normalizers.h"
#include "text/post_processor.h"
#include "text/pre_tokenizers.h"
#include "text/t5_conversion.h"
#include "text/tokenizer_json.h"
#include "text/unicode.h"
#include "text/unigram.h"

namespace partita {
namespace {

constexpr std::string_view kPipelineFile = "tokenizer.json";
constexpr std::string_view kSentencePieceFile = "spiece.model";

bool has_file(const std::filesystem::path& folder, std::string_view name) {
  std::error_code ignored;
  return std::filesystem::exists(folder / name, ignored);
}

std::unique_ptr<SubwordModel> make_model(const Field& stage) {
  if (stage.is_null()) stage.refuse_value("an object");
  // Early files leave the type out.
  const char* implied = stage["vocab"].json().is_array() ? "Unigram" : stage["merges"].is_null() ? "WordPiece" : "BPE";
  const std::string type = stage["type"].text_or(implied);
  if (type == "Unigram") return std::make_unique<Unigram>(stage);
  stage.refuse(fmt::format("is of type \"{}\", which is not supported (supported: Unigram)", type));
}

bool truncates_left(const Field& side) {
  const std::string name = side.text_or("right");
  if (name != "left" && name != "right") side.refuse_unsupported("left, right");
  return name == "left";
}

}  // namespace

struct Tokenizer::Pipeline {
  Pipeline(const Field& stages, const Field& config)
      : model(make_model(stages["model"])),
        normalizer(make_normalizer(stages["normalizer"])),
        pre_tokenizer(make_pre_tokenizer(stages["pre_tokenizer"])),
        added_tokens(stages["added_tokens"], *model, normalizer),
        post_processor(make_post_processor(stages["post_processor"], added_tokens.vocabulary_size())),
        decoder(make_decoder(stages["decoder"])),
        cuts_start(truncates_left(config["truncation_side"])),
        cleans_up_spaces(config["clean_up_tokenization_spaces"].flag_or(false)) {
    if (config["split_special_tokens"].flag_or(false)) config["split_special_tokens"].refuse_unsupported("false");
  }

  std::vector<int32_t> encode_unframed(std::string_view text) const {
    std::vector<int32_t> ids;
    const auto encode_words = [&](const Fragment& fragment) {
      std::vector<Fragment> words;
      pre_tokenizer(fragment, words);
      for (const Fragment& word : words) model->encode(word.text, ids);
    };
    added_tokens.encode({std::string(text), true}, AddedTokens::Pass::kRawText, ids, [&](Fragment raw) {
      added_tokens.encode(normalizer(std::move(raw)), AddedTokens::Pass::kNormalizedText, ids, encode_words);
    });
    return ids;
  }

  std::unique_ptr<SubwordModel> model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  AddedTokens added_tokens;
  PostProcessor post_processor;
  Decoder decoder;
  bool cuts_start;
  bool cleans_up_spaces;
};

Tokenizer::Tokenizer(std::unique_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

bool Tokenizer::exists_in(const std::filesystem::path& folder) {
  return has_file(folder, kPipelineFile) || has_file(folder, kSentencePieceFile);
}

Tokenizer Tokenizer::load(const std::filesystem::path& folder) {
  if (!exists_in(folder)) {
    throw InputError("{} has no tokenizer: it needs {} or {}", folder.string(), kPipelineFile, kSentencePieceFile);
  }
  const auto config_path = folder / "tokenizer_config.json";
  const nlohmann::json config_document = read_optional_tokenizer_json(config_path);
  const Field config(config_document, config_path.string());

  const bool has_pipeline = has_file(folder, kPipelineFile);
  const auto path = folder / (has_pipeline ? kPipelineFile : kSentencePieceFile);
  const nlohmann::json stages = has_pipeline ? read_tokenizer_json(path) : convert_t5_sentencepiece(path, config);
  return Tokenizer(std::make_unique<Pipeline>(Field(stages, path.string()), config));
}

Tokenizer::Encoding Tokenizer::encode(std::string_view text, std::optional<int64_t> max_length) const {
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    throw InputError("the text is not valid UTF-8 at byte {}", at);
  }
  const auto& [before, after] = pipeline_->post_processor;
  const int64_t frame_size = std::ssize(before) + std::ssize(after);
  if (max_length && *max_length < frame_size) {
    throw InputError("a maximum length of {} is too short: the special tokens take {}", *max_length, frame_size);
  }

  std::vector<int32_t> ids = pipeline_->encode_unframed(text);
  const int64_t excess = max_length ? std::ssize(ids) + frame_size - *max_length : 0;
  if (excess > 0) {
    const auto cut = pipeline_->cuts_start ? ids.begin() : ids.end() - excess;
    ids.erase(cut, cut + excess);
  }
  ids.insert(ids.begin(), before.begin(), before.end());
  ids.insert(ids.end(), after.begin(), after.end());
  return {std::move(ids), excess > 0};
}

std::string Tokenizer::decode(std::span<const int32_t> ids) const {
  std::vector<std::string_view> tokens;
  for (const int32_t id : ids) {
    if (const AddedTokens::Token* added = pipeline_->added_tokens.find(id)) {
      if (!added->skipped_in_decoding) tokens.emplace_back(added->text);
    } else if (id >= 0 && id < pipeline_->model->size()) {
      tokens.push_back(pipeline_->model->piece(id));
    }
  }
  std::string text = pipeline_->decoder(tokens);
  if (pipeline_->cleans_up_spaces) text = clean_up_spaces(std::move(text));
  return text;
}

}  // namespace partita
