#include "text/t5_conversion.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "core/error.h"
#include "text/sentencepiece.h"
#include "text/tokenizer_json.h"

namespace partita {
namespace {

using nlohmann::json;
using Kind = SentencePieceModel::Kind;

constexpr size_t kUnknownId = 2;

// The stages that do not depend on the files. The id of the closing token is filled in.
constexpr std::string_view kStages = R"({
  "pre_tokenizer": {
    "type": "Sequence",
    "pretokenizers": [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "\u2581"}]
  },
  "post_processor": {
    "type": "TemplateProcessing",
    "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "eos"}}]
  },
  "decoder": {"type": "Metaspace", "replacement": "\u2581"}
})";

json plain_token(const std::string& content, bool special) { return {{"content", content}, {"special", special}}; }

// Configuration files spell a token as its text or as an object with flags.
json configured_token(const Field& token, bool special) {
  if (!token.json().is_object()) return plain_token(token.text(), special);
  json result = plain_token(token["content"].text(), special);
  for (const char* flag : {"lstrip", "rstrip", "single_word", "normalized"}) {
    if (!token[flag].is_null()) result[flag] = token[flag].flag_or(false);
  }
  return result;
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

// The end-of-text token is also returned by itself.
std::pair<json, json> named_tokens(const Field& config, const Field& token_map) {
  const std::map<std::string, std::string> defaults = {{"eos", "</s>"}, {"unk", "<unk>"}, {"pad", "<pad>"}};
  json tokens = json::array();
  json end_of_text;
  for (const std::string role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    const std::string key = role + "_token";
    const Field token = token_map[key].is_null() ? config[key] : token_map[key];
    if (token.is_null() && !defaults.contains(role)) continue;
    tokens.push_back(token.is_null() ? plain_token(defaults.at(role), true) : configured_token(token, true));
    if (role == "eos") end_of_text = tokens.back()["content"];
  }
  return {tokens, end_of_text};
}

// A list in the configuration takes the place of the model's own symbols and of the sentinels.
json unnamed_tokens(const Field& config, const SentencePieceModel& model) {
  json tokens = json::array();
  const Field list =
      config[config["extra_special_tokens"].is_null() ? "additional_special_tokens" : "extra_special_tokens"];
  if (list.json().is_array()) {
    for (const Field& token : list.items()) tokens.push_back(configured_token(token, true));
    return tokens;
  }
  for (const auto& piece : model.pieces) {
    if (piece.kind != Kind::kControl && piece.kind != Kind::kUserDefined) continue;
    tokens.push_back({{"content", piece.text}, {"special", piece.kind == Kind::kControl}, {"normalized", false}});
  }
  for (const std::string& name : sentinels(config["extra_ids"])) tokens.push_back(plain_token(name, true));
  return tokens;
}

// Tokens saved with an id, in that order: from added_tokens_decoder, or else from the older added_tokens.json.
json numbered_tokens(const Field& decoder, const Field& legacy, const json& special_tokens) {
  std::map<int32_t, json> by_id;
  if (!decoder.is_null()) {
    for (const std::string& key : decoder.keys()) {
      int32_t id = -1;
      std::from_chars(key.data(), key.data() + key.size(), id);
      if (id < 0) decoder[key].refuse("must have an id as its key");
      by_id[id] = configured_token(decoder[key], decoder[key]["special"].flag_or(false));
    }
  } else if (!legacy.is_null()) {
    for (const std::string& content : legacy.keys()) by_id[legacy[content].index()] = plain_token(content, false);
  }
  std::set<json> special;
  for (const json& token : special_tokens) {
    if (token["special"].get<bool>()) special.insert(token["content"]);
  }
  json tokens = json::array();
  for (auto& [id, token] : by_id) {
    if (special.contains(token["content"])) token["special"] = true;
    tokens.push_back(token);
  }
  return tokens;
}

}  // namespace

json convert_t5_sentencepiece(const std::filesystem::path& spiece_model, const Field& config) {
  const std::string name = config["tokenizer_class"].text_or("T5Tokenizer");
  if (!name.starts_with("T5Tokenizer") && !name.starts_with("MT5Tokenizer")) {
    config["tokenizer_class"].refuse_unsupported("T5Tokenizer, or a folder with tokenizer.json");
  }
  const SentencePieceModel model = read_sentencepiece(spiece_model);
  if (model.pieces.size() <= kUnknownId || model.pieces[kUnknownId].kind != Kind::kUnknown) {
    throw InputError("{} is not a T5 vocabulary: its unknown piece must have id {}", spiece_model.string(), kUnknownId);
  }

  json vocabulary = json::array();
  for (const auto& piece : model.pieces) vocabulary.push_back(json::array({piece.text, piece.score}));
  for (const std::string& sentinel : sentinels(config["extra_ids"])) vocabulary.push_back(json::array({sentinel, 0.0}));

  // added_tokens_decoder supersedes both of the older files.
  const Field decoder = config["added_tokens_decoder"];
  const auto map_path = spiece_model.parent_path() / "special_tokens_map.json";
  const auto legacy_path = spiece_model.parent_path() / "added_tokens.json";
  const json token_map = decoder.is_null() ? read_optional_tokenizer_json(map_path) : json();
  const json legacy = decoder.is_null() ? read_optional_tokenizer_json(legacy_path) : json();

  auto [special, end_of_text] = named_tokens(config, Field(token_map, map_path.string()));
  for (const json& token : unnamed_tokens(config, model)) special.push_back(token);
  json added = numbered_tokens(decoder, Field(legacy, legacy_path.string()), special);
  std::set<json> seen;
  for (const json& token : added) seen.insert(token["content"]);
  for (const json& token : special) {
    if (seen.insert(token["content"]).second) added.push_back(token);
  }

  const auto closing = std::find_if(vocabulary.begin(), vocabulary.end(),
                                    [&text = end_of_text](const json& entry) { return entry[0] == text; });
  if (closing == vocabulary.end()) {
    throw InputError("{} has no piece for the eos_token {}", spiece_model.string(), end_of_text.dump());
  }

  json document = json::parse(kStages);
  document["post_processor"]["special_tokens"]["eos"]["ids"].push_back(closing - vocabulary.begin());
  document["added_tokens"] = std::move(added);
  document["model"] = {{"type", "Unigram"}, {"unk_id", kUnknownId}};
  document["model"]["vocab"] = std::move(vocabulary);
  if (!model.charsmap.empty()) {
    const std::vector<uint8_t> charsmap(model.charsmap.begin(), model.charsmap.end());
    document["normalizer"] = {{"type", "Precompiled"}, {"precompiled_charsmap", json::binary(charsmap)}};
  }
  return document;
}

}  // namespace partita
