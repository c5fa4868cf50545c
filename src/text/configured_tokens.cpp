#include "text/configured_tokens.h"

#include <charconv>
#include <set>

#include "text/tokenizer_json.h"

namespace partita {
namespace {

using nlohmann::json;

json plain_token(const std::string& content, bool special) { return {{"content", content}, {"special", special}}; }

// Configuration files spell a token as its text or as an object with flags.
json read_token(const Field& token, bool special) {
  if (!token.json().is_object()) return plain_token(token.text(), special);
  json result = plain_token(token["content"].text(), special);
  for (const char* flag : {"lstrip", "rstrip", "single_word", "normalized"}) {
    if (!token[flag].is_null()) result[flag] = token[flag].flag_or(false);
  }
  return result;
}

json read_saved_token(const Field& token) { return read_token(token, token["special"].flag_or(false)); }

json read_special_tokens(const Field& list) {
  json tokens = json::array();
  if (!list.json().is_array()) return tokens;
  for (const Field& token : list.items()) tokens.push_back(read_token(token, true));
  return tokens;
}

std::set<json> contents_of(const json& tokens) {
  std::set<json> contents;
  for (const json& token : tokens) contents.insert(token["content"]);
  return contents;
}

// In the order in which new ones take ids. A key that is set to null removes the default.
json read_named_tokens(const Field& config, const Field& token_map, TokenizerClass defaults,
                       std::map<std::string, std::string>& texts) {
  json tokens = json::array();
  for (const std::string role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    const std::string key = role + "_token";
    const Field& source = token_map.json().contains(key) ? token_map : config;
    const std::optional<std::string> fallback =
        source.json().contains(key) ? std::nullopt : default_token(defaults, key);
    if (source[key].is_null() && !fallback) continue;
    const json token = fallback ? plain_token(*fallback, true) : read_token(source[key], true);
    if (token["content"].get_ref<const std::string&>().empty()) continue;
    texts[key] = token["content"];
    tokens.push_back(token);
  }
  return tokens;
}

std::map<int32_t, json> read_decoder(const Field& decoder) {
  std::map<int32_t, json> by_id;
  if (decoder.is_null()) return by_id;
  for (const std::string& key : decoder.keys()) {
    int32_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id < 0) decoder[key].refuse("must have an id as its key");
    by_id[id] = read_saved_token(decoder[key]);
  }
  return by_id;
}

std::map<int32_t, json> read_added_tokens_file(const Field& ids, const std::set<json>& special) {
  std::map<int32_t, json> by_id;
  if (ids.is_null()) return by_id;
  for (const std::string& text : ids.keys()) by_id[ids[text].index()] = plain_token(text, special.contains(text));
  return by_id;
}

}  // namespace

ConfiguredTokens read_configured_tokens(const std::filesystem::path& folder, const Field& config, const Field& saved,
                                        TokenizerClass defaults, const json& symbols) {
  // added_tokens_decoder supersedes both of the older files.
  const Field decoder = config["added_tokens_decoder"];
  const auto map_path = folder / "special_tokens_map.json";
  const auto ids_path = folder / "added_tokens.json";
  const json map_document = decoder.is_null() ? read_optional_tokenizer_json(map_path) : json();
  const json ids_document = decoder.is_null() ? read_optional_tokenizer_json(ids_path) : json();
  const Field token_map(map_document, map_path.string());

  ConfiguredTokens result{json::array(), {}};
  const json named = read_named_tokens(config, token_map, defaults, result.named);
  const Field listed =
      config[config["extra_special_tokens"].is_null() ? "additional_special_tokens" : "extra_special_tokens"];
  json unnamed = read_special_tokens(listed);
  const auto with_ids = read_added_tokens_file(Field(ids_document, ids_path.string()), contents_of(unnamed));
  if (!listed.json().is_array()) {
    unnamed = symbols.is_null() ? read_special_tokens(token_map["additional_special_tokens"]) : symbols;
  }

  // Of two entries with the same text, the first sets the id and the last the flags.
  if (!saved.is_null()) {
    for (const Field& token : saved.items()) result.list.push_back(read_saved_token(token));
  }
  for (const auto& [id, token] : read_decoder(decoder)) result.list.push_back(token);
  std::set<json> seen = contents_of(result.list);
  const auto add_if_new = [&](const json& token) {
    if (seen.insert(token["content"]).second) result.list.push_back(token);
  };
  for (const auto& [id, token] : with_ids) add_if_new(token);
  for (const json& token : named) add_if_new(token);
  for (const json& token : unnamed) add_if_new(token);

  const std::set<json> always_special = contents_of(named);
  for (json& token : result.list) {
    if (always_special.contains(token["content"])) token["special"] = true;
  }
  if (defaults == TokenizerClass::kQwen2) {
    // This class adds its special tokens once more, without flags.
    for (const json& group : {named, unnamed}) {
      for (const json& token : group) result.list.push_back(plain_token(token["content"], true));
    }
  }
  return result;
}

}  // namespace partita
