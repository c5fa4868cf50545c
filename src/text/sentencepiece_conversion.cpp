#include "text/sentencepiece_conversion.h"

#include <unordered_set>

#include "core/error.h"
#include "text/sentencepiece.h"

namespace partita {
namespace {

using nlohmann::json;
using Kind = SentencePieceModel::Kind;

constexpr std::string_view kT5Stages = R"({
  "pre_tokenizer": {
    "type": "Sequence",
    "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "\u2581"}]
  },
  "decoder": {"type": "Metaspace", "replacement": "\u2581"}
})";

constexpr std::string_view kBpeStages = R"({
  "pre_tokenizer": {"type": "Metaspace", "replacement": "\u2581", "split": false, "prepend_scheme": "never"},
  "model": {"type": "BPE", "fuse_unk": true, "byte_fallback": true, "vocab": {}},
  "decoder": {
    "type": "Sequence",
    "decoders": [
      {"type": "Replace", "pattern": {"String": "\u2581"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}
    ]
  }
})";

json symbols_of(const SentencePieceModel& model) {
  json tokens = json::array();
  for (const auto& piece : model.pieces) {
    if (piece.kind != Kind::kControl && piece.kind != Kind::kUserDefined) continue;
    tokens.push_back({{"content", piece.text}, {"special", piece.kind == Kind::kControl}, {"normalized", false}});
  }
  return tokens;
}

json normalizer_of(const SentencePieceModel& model) {
  if (model.charsmap.empty()) return nullptr;
  const std::vector<uint8_t> charsmap(model.charsmap.begin(), model.charsmap.end());
  return {{"type", "Precompiled"}, {"precompiled_charsmap", json::binary(charsmap)}};
}

// "<extra_id_0>" comes last.
std::vector<std::string> sentinels(const Field& extra_ids) {
  constexpr int32_t kDefault = 100;
  constexpr int32_t kMost = 1 << 20;
  int32_t count = extra_ids.is_null() ? kDefault : extra_ids.index();
  if (count > kMost) extra_ids.refuse_value(fmt::format("at most {}", kMost));
  std::vector<std::string> names;
  while (count > 0) names.push_back(fmt::format("<extra_id_{}>", --count));
  return names;
}

// Every way to make a piece from two others. transformers ranks them by the piece's id, not by its score.
json merges_of(const SentencePieceModel& model) {
  std::unordered_set<std::string_view> known;
  for (const auto& piece : model.pieces) known.insert(piece.text);
  json merges = json::array();
  for (const auto& piece : model.pieces) {
    const std::string_view text = piece.text;
    for (size_t cut = 1; cut < text.size(); ++cut) {
      if (!known.contains(text.substr(0, cut)) || !known.contains(text.substr(cut))) continue;
      merges.push_back(json::array({text.substr(0, cut), text.substr(cut)}));
    }
  }
  return merges;
}

}  // namespace

ConvertedModel convert_t5_model(const std::filesystem::path& path, const Field& config) {
  constexpr size_t kUnknownId = 2;
  const SentencePieceModel model = read_sentencepiece(path, SentencePieceModel::Algorithm::kUnigram);
  if (model.byte_fallback) {
    throw InputError("{}: byte_fallback is true, which is not supported (supported: false)", path.string());
  }
  if (model.pieces.size() <= kUnknownId || model.pieces[kUnknownId].kind != Kind::kUnknown) {
    throw InputError("{} is not a T5 vocabulary: its unknown piece must have id {}", path.string(), kUnknownId);
  }

  ConvertedModel result{json::parse(kT5Stages), symbols_of(model)};
  result.stages["normalizer"] = normalizer_of(model);
  result.stages["model"] = {{"type", "Unigram"}, {"unk_id", kUnknownId}};
  json& vocabulary = result.stages["model"]["vocab"];
  for (const auto& piece : model.pieces) vocabulary.push_back(json::array({piece.text, piece.score}));
  for (const std::string& sentinel : sentinels(config["extra_ids"])) {
    vocabulary.push_back(json::array({sentinel, 0.0}));
    result.symbols.push_back({{"content", sentinel}, {"special", true}});
  }
  return result;
}

ConvertedModel convert_bpe_model(const std::filesystem::path& path, const Field& config, TokenizerClass kind) {
  const SentencePieceModel model = read_sentencepiece(path, SentencePieceModel::Algorithm::kBpe);
  if (!model.byte_fallback) {
    throw InputError("{}: byte_fallback is false, which is not supported (supported: true)", path.string());
  }
  ConvertedModel result{json::parse(kBpeStages), symbols_of(model)};
  json& stages = result.stages;
  for (size_t id = 0; id < model.pieces.size(); ++id) stages["model"]["vocab"][model.pieces[id].text] = id;
  stages["model"]["merges"] = merges_of(model);

  if (kind == TokenizerClass::kGeneric) {
    // This class marks spaces before it looks for normalized added tokens, and puts no marker before the text.
    const json mark_spaces = {{"type", "Replace"}, {"pattern", {{"String", " "}}}, {"content", "\u2581"}};
    stages["normalizer"] = {{"type", "Sequence"}, {"normalizers", json::array({normalizer_of(model), mark_spaces})}};
  } else if (config["add_prefix_space"].flag_or(true)) {
    stages["pre_tokenizer"]["prepend_scheme"] = config["legacy"].flag_or(false) ? "always" : "first";
    stages["decoder"]["decoders"].push_back({{"type", "Strip"}, {"content", " "}, {"start", 1}, {"stop", 0}});
  }
  return result;
}

}  // namespace partita
