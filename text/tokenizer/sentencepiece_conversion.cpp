#include "text/tokenizer/sentencepiece_conversion.h"

#include <map>
#include <span>
#include <unordered_set>

#include "core/error.h"
#include "text/tokenizer/class_languages.h"
#include "text/tokenizer/sentencepiece.h"
#include "text/tokenizer/tokenizer_json.h"

namespace partita {
namespace {

using Kind = SentencePieceModel::Kind;

Json symbols_of(const SentencePieceModel& model) {
  Json tokens = Json::array();
  for (const auto& piece : model.pieces) {
    if (piece.kind != Kind::kControl && piece.kind != Kind::kUserDefined) continue;
    tokens.push_back({{"content", piece.text}, {"special", piece.kind == Kind::kControl}, {"normalized", false}});
  }
  return tokens;
}

Json normalizer_of(const SentencePieceModel& model) {
  if (model.charsmap.empty()) return nullptr;
  const std::vector<uint8_t> charsmap(model.charsmap.begin(), model.charsmap.end());
  return {{"type", "Precompiled"}, {"precompiled_charsmap", Json::binary(charsmap)}};
}

// Every way to make a piece from two others. transformers ranks them by the piece's id, not by its score.
Json merges_of(const SentencePieceModel& model) {
  std::unordered_set<std::string_view> known;
  for (const auto& piece : model.pieces) known.insert(piece.text);
  Json merges = Json::array();
  for (const auto& piece : model.pieces) {
    const std::string_view text = piece.text;
    for (size_t cut = 1; cut < text.size(); ++cut) {
      if (!known.contains(text.substr(0, cut)) || !known.contains(text.substr(cut))) continue;
      merges.push_back(Json::array({text.substr(0, cut), text.substr(cut)}));
    }
  }
  return merges;
}

ConvertedModel without_vocabulary(const SentencePieceModel& model) {
  ConvertedModel result{reserved_object(), symbols_of(model)};
  result.stages["normalizer"] = normalizer_of(model);
  result.stages["model"] = reserved_object();
  return result;
}

// The pieces after the first `specials`, whose place the class fills with its own.
std::span<const SentencePieceModel::Piece> pieces_after(size_t specials, const SentencePieceModel& model,
                                                        const std::filesystem::path& path) {
  if (model.pieces.size() <= specials) throw InputError("{} is damaged: it has too few pieces", path.string());
  return std::span(model.pieces).subspan(specials);
}

void append_scored(Json& vocabulary, const std::vector<std::string>& texts, double score) {
  for (const std::string& text : texts) vocabulary.push_back(Json::array({text, score}));
}

void append_scored(Json& vocabulary, std::span<const SentencePieceModel::Piece> pieces) {
  for (const auto& piece : pieces) vocabulary.push_back(Json::array({piece.text, piece.score}));
}

}  // namespace

ConvertedModel convert_t5_model(const std::filesystem::path& path, const Settings& config) {
  constexpr size_t kUnknownId = 2;
  const SentencePieceModel model = read_sentencepiece(path, SentencePieceModel::Algorithm::kUnigram);
  if (model.pieces.size() <= kUnknownId || model.pieces[kUnknownId].kind != Kind::kUnknown) {
    throw InputError("{} is not a T5 vocabulary: its unknown piece must have id {}; add the model's tokenizer.json",
                     path.string(), kUnknownId);
  }

  ConvertedModel result = without_vocabulary(model);
  Json& vocabulary = result.stages["model"]["vocab"];
  append_scored(vocabulary, model.pieces);
  const std::vector<std::string> sentinels = class_extra_tokens(TokenizerClass::kT5, config);
  append_scored(vocabulary, {sentinels.rbegin(), sentinels.rend()}, 0);
  return result;
}

ConvertedModel convert_bpe_model(const std::filesystem::path& path) {
  const SentencePieceModel model = read_sentencepiece(path, SentencePieceModel::Algorithm::kBpe);
  if (!model.byte_fallback) {
    throw InputError("{}: byte_fallback is false, which is not supported (supported: true)", path.string());
  }
  ConvertedModel result = without_vocabulary(model);
  std::map<std::string, size_t> vocabulary;
  for (size_t id = 0; id < model.pieces.size(); ++id) vocabulary[model.pieces[id].text] = id;
  result.stages["model"]["vocab"] = vocabulary;
  result.stages["model"]["merges"] = merges_of(model);
  return result;
}

ConvertedModel convert_pegasus_model(const std::filesystem::path& path, const Settings& config) {
  constexpr double kReservedScore = -100;
  const SentencePieceModel model = read_sentencepiece(path, SentencePieceModel::Algorithm::kUnigram);
  ConvertedModel result = without_vocabulary(model);
  Json& vocabulary = result.stages["model"]["vocab"];
  append_scored(vocabulary, {"<pad>", "</s>", "<mask_1>", "<mask_2>"}, 0);
  append_scored(vocabulary, reserved_pegasus_tokens(config), kReservedScore);
  append_scored(vocabulary, pieces_after(2, model, path));
  return result;
}

ConvertedModel convert_fairseq_model(const std::filesystem::path& path, TokenizerClass kind, const Settings& config) {
  using enum SentencePieceModel::Algorithm;
  const std::vector<std::string> specials{"<s>", "<pad>", "</s>", "<unk>"};
  const SentencePieceModel model = read_sentencepiece(path, kind == TokenizerClass::kNllb ? kBpe : kUnigram);
  const auto pieces = pieces_after(3, model, path);
  ConvertedModel result = without_vocabulary(model);
  if (model.algorithm == kBpe) {
    std::map<std::string, size_t> ids;
    for (const std::string& special : specials) ids.emplace(special, ids.size());
    for (const auto& piece : pieces) ids.emplace(piece.text, ids.size());
    result.stages["model"]["vocab"] = ids;
    result.stages["model"]["merges"] = merges_of(model);
    return result;
  }
  Json& vocabulary = result.stages["model"]["vocab"];
  append_scored(vocabulary, specials, 0);
  append_scored(vocabulary, pieces);
  append_scored(vocabulary, appended_language_tokens(kind, config), 0);
  append_scored(vocabulary, {"<mask>"}, 0);
  return result;
}

}  // namespace partita
