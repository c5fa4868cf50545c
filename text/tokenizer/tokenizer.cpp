#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include "core/error.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoders.h"
#include "text/tokenizer/normalizers.h"
#include "text/tokenizer/post_processor.h"
#include "text/tokenizer/pre_tokenizers.h"
#include "text/tokenizer/tokenizer_folder.h"
#include "text/tokenizer/tokenizer_json.h"
#include "text/tokenizer/unigram.h"
#include "text/unicode.h"

namespace partita {
namespace {

std::shared_ptr<const SubwordModel> make_model(const Settings& stage) {
  if (stage.is_null()) stage.refuse("it must be an object");
  // Early files leave the type out.
  const char* implied = stage["vocab"].values().is_array() ? "Unigram"
                        : stage["merges"].is_null()        ? "WordPiece"
                                                           : "BPE";
  const std::string type = stage["type"].text_or(implied);
  if (type == "BPE") return std::make_shared<Bpe>(stage);
  if (type == "Unigram") return std::make_shared<Unigram>(stage);
  if (stage.has("type")) stage["type"].refuse_unsupported("BPE, Unigram");
  stage.refuse("type", "a model without merges is WordPiece, which is not supported (supported: BPE, Unigram)");
}

bool truncates_left(const Settings& config, const Settings& stages) {
  const Settings side = config["truncation_side"];
  const std::string name = side.text_or(stages["truncation"]["direction"].values() == "Left" ? "left" : "right");
  if (name != "left" && name != "right") side.refuse_unsupported("left, right");
  return name == "left";
}

bool wants_clean_up(const Settings& config, const SubwordModel& model) {
  constexpr const char* kAlsoForBpe = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
  const bool is_bpe = dynamic_cast<const Bpe*>(&model) != nullptr;
  return config["clean_up_tokenization_spaces"].flag_or(false) && (!is_bpe || config[kAlsoForBpe].flag_or(false));
}

}  // namespace

struct Tokenizer::Pipeline {
  Pipeline(const TokenizerRecipe& recipe, const Settings& stages, const Settings& config)
      : source_model(recipe.source_model),
        target_model(recipe.target_model),
        model(source_model ? source_model : make_model(stages["model"])),
        normalizer(make_normalizer(stages["normalizer"])),
        pre_tokenizer(make_pre_tokenizer(stages["pre_tokenizer"])),
        added_tokens(stages["added_tokens"], *model, normalizer, config["split_special_tokens"].flag_or(false)),
        post_processor(make_post_processor(stages["post_processor"], added_tokens.vocabulary_size())),
        decoder(stages["decoder"]),
        cuts_start(truncates_left(config, stages)),
        cleans_up_spaces(wants_clean_up(config, *model)),
        closes_once(recipe.kind == TokenizerClass::kByT5),
        languages(recipe.languages),
        fill_token(recipe.fill_token),
        named_tokens(recipe.named_tokens) {
    if (recipe.opening_token) post_processor.before = {added_tokens.id_of(*recipe.opening_token)};
    if (recipe.closing_token) post_processor.after = {added_tokens.id_of(*recipe.closing_token)};
    if (recipe.end_token) end_token = added_tokens.id_of(*recipe.end_token);
  }

  // Null if the tokenizer has stages.
  const WholeTextModel* whole_text_model(bool is_target) const {
    return (is_target ? target_model : source_model).get();
  }
  const SubwordModel& model_for(bool is_target) const { return is_target && target_model ? *target_model : *model; }

  PostProcessor frame_for(TextRole role) const {
    PostProcessor frame = post_processor;
    if (role.language && languages.place == LanguageCodes::Place::kBeforeText) frame.before.push_back(*role.language);
    if (role.language && languages.place == LanguageCodes::Place::kAfterEnd) frame.after.push_back(*role.language);
    return frame;
  }

  std::shared_ptr<const WholeTextModel> source_model, target_model;
  std::shared_ptr<const SubwordModel> model;  // of sources
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  AddedTokens added_tokens;
  PostProcessor post_processor;
  Decoder decoder;
  bool cuts_start;
  bool cleans_up_spaces;
  bool closes_once;  // a text that ends in the end token gets no second one
  LanguageCodes languages;
  std::optional<std::string> fill_token;
  std::map<std::string, std::string> named_tokens;
  std::optional<int32_t> end_token;
};

Tokenizer::Tokenizer(std::unique_ptr<const Pipeline> pipeline) : pipeline_(std::move(pipeline)) {}
Tokenizer::Tokenizer(Tokenizer&&) noexcept = default;
Tokenizer& Tokenizer::operator=(Tokenizer&&) noexcept = default;
Tokenizer::~Tokenizer() = default;

bool Tokenizer::exists_in(const std::filesystem::path& folder) { return has_tokenizer_files(folder); }

Tokenizer Tokenizer::load(const std::filesystem::path& folder, const std::filesystem::path& beside) {
  const Settings config = read_optional_file(folder / "tokenizer_config.json");
  const TokenizerRecipe recipe = read_tokenizer_folder(folder, config, beside);
  return Tokenizer(std::make_unique<Pipeline>(recipe, Settings::strict_view(recipe.stages, recipe.origin), config));
}

std::vector<int32_t> Tokenizer::encode_plain(std::string_view text, TextRole role) const {
  if (const size_t at = find_invalid_utf8(text); at != std::string_view::npos) {
    throw InputError("the text is not valid UTF-8 at byte {}", at);
  }
  if (const auto& mark = pipeline_->fill_token; mark && text.find(*mark) != std::string_view::npos) {
    throw InputError(
        "the text holds {}, but infilling is not supported; write the prefix and suffix tokens in its place", *mark);
  }
  std::vector<int32_t> ids;
  const auto encode_words = [&](const Fragment& fragment) {
    std::vector<Fragment> words;
    pipeline_->pre_tokenizer(fragment, words);
    for (const Fragment& word : words) pipeline_->model_for(role.is_target).encode(word.text, ids);
  };
  const AddedTokens& added = pipeline_->added_tokens;
  added.encode({std::string(text), true}, AddedTokens::Pass::kRawText, ids, [&](Fragment raw) {
    added.encode(pipeline_->normalizer(std::move(raw)), AddedTokens::Pass::kNormalizedText, ids, encode_words);
  });
  return ids;
}

Tokenizer::Encoding Tokenizer::encode(std::string_view text, std::optional<int64_t> max_length, TextRole role) const {
  const auto [before, after] = pipeline_->frame_for(role);
  const int64_t frame_size = std::ssize(before) + std::ssize(after);
  if (max_length && *max_length < frame_size) {
    throw InputError("a maximum length of {} is too short: the special tokens take {}", *max_length, frame_size);
  }

  std::vector<int32_t> ids = encode_plain(text, role);
  const int64_t excess = max_length ? std::ssize(ids) + frame_size - *max_length : 0;
  if (excess > 0) {
    const auto cut = pipeline_->cuts_start ? ids.begin() : ids.end() - excess;
    ids.erase(cut, cut + excess);
  }
  ids.insert(ids.begin(), before.begin(), before.end());
  if (pipeline_->closes_once && !ids.empty() && ids.back() == pipeline_->end_token) ids.pop_back();
  ids.insert(ids.end(), after.begin(), after.end());
  ids.shrink_to_fit();  // a job keeps them, and the text may have been far longer
  return {std::move(ids), excess > 0};
}

int64_t Tokenizer::leading_specials(TextRole role) const { return std::ssize(pipeline_->frame_for(role).before); }

int32_t Tokenizer::size() const {
  return std::max(pipeline_->added_tokens.vocabulary_size(), pipeline_->model_for(/*is_target=*/true).size());
}

std::optional<int32_t> Tokenizer::end_token() const { return pipeline_->end_token; }

const std::map<std::string, std::string>& Tokenizer::named_tokens() const { return pipeline_->named_tokens; }

const std::map<std::string, int32_t>& Tokenizer::added_tokens() const { return pipeline_->added_tokens.ids(); }

std::optional<int32_t> Tokenizer::find(const std::string& token) const {
  const auto added = added_tokens().find(token);
  return added != added_tokens().end() ? added->second : pipeline_->model->find(token);
}

const LanguageCodes& Tokenizer::languages() const { return pipeline_->languages; }

std::string Tokenizer::token_bytes(int32_t id) const {
  const SubwordModel& model = pipeline_->model_for(/*is_target=*/true);
  const AddedTokens::Token* added = pipeline_->added_tokens.find(id);
  if (added == nullptr && (id < 0 || id >= model.size())) return "";
  const std::string token(added != nullptr ? added->content : model.piece(id));
  return pipeline_->target_model ? pipeline_->target_model->bytes_of(token) : pipeline_->decoder.bytes_of(token);
}

bool Tokenizer::joins_next_token(int32_t id) const {
  if (const AddedTokens::Token* added = pipeline_->added_tokens.find(id)) return added->special;  // which is skipped
  const SubwordModel& model = pipeline_->model_for(/*is_target=*/true);
  return id < 0 || id >= model.size() || model.piece(id).starts_with("<0x");
}

bool Tokenizer::cleans_up_spaces() const { return pipeline_->cleans_up_spaces; }

std::string Tokenizer::decode(std::span<const int32_t> ids, TextRole role) const {
  const SubwordModel& model = pipeline_->model_for(role.is_target);
  Decoder::Tokens tokens;
  for (const int32_t id : ids) {
    if (const AddedTokens::Token* added = pipeline_->added_tokens.find(id)) {
      // tokenizers spells it as the normalizer does, and misses a special token that is so respelled.
      if (!added->special || added->text != added->content) tokens.push_back(added->text);
    } else if (id >= 0 && id < model.size()) {
      tokens.emplace_back(model.piece(id));
    }
  }
  const WholeTextModel* whole = pipeline_->whole_text_model(role.is_target);
  std::string text = whole != nullptr ? whole->join(tokens) : pipeline_->decoder.join(std::move(tokens));
  if (pipeline_->cleans_up_spaces) text = clean_up_spaces(std::move(text));
  return text;
}

}  // namespace partita
