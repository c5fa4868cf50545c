#include "text/tokenizer/sentencepiece_conversion.h"

#include <map>
#include <unordered_set>

#include "core/error.h"
#include "text/tokenizer/sentencepiece.h"
#include "text/tokenizer/tokenizer_class.h"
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

}  // namespace

ConvertedModel convert_t5_model(const std::filesystem::path& path, const Settings& config) {
  constexpr size_t kUnknownId = 2;
  const SentencePieceModel model = read_sentencepiece(path, SentencePieceModel::Algorithm::kUnigram);
  if (model.byte_fallback) {
    throw InputError("{}: byte_fallback is true, which is not supported (supported: false)", path.string());
  }
  if (model.pieces.size() <= kUnknownId || model.pieces[kUnknownId].kind != Kind::kUnknown) {
    throw InputError("{} is not a T5 vocabulary: its unknown piece must have id {}", path.string(), kUnknownId);
  }

  ConvertedModel result = without_vocabulary(model);
  Json& vocabulary = result.stages["model"]["vocab"];
  for (const auto& piece : model.pieces) vocabulary.push_back(Json::array({piece.text, piece.score}));
  const std::vector<std::string> sentinels = sentinel_tokens(config);
  for (auto last = sentinels.rbegin(); last != sentinels.rend(); ++last)
    vocabulary.push_back(Json::array({*last, 0.0}));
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

}  // namespace partita
