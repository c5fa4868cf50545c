#include "text/tokenizer/configured_tokens.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "core/printable.h"
#include "text/tokenizer/tokenizer_json.h"

namespace partita {
namespace {

using nlohmann::json;
using TokenList = std::vector<json>;
using TokensById = std::map<int32_t, json>;

// In the order in which new ones take ids.
constexpr std::array<std::string_view, 7> kStandardKeys{"bos_token", "eos_token", "unk_token", "sep_token",
                                                        "pad_token", "cls_token", "mask_token"};
constexpr const char* kExtraKey = "extra_special_tokens";
constexpr const char* kOlderExtraKey = "additional_special_tokens";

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

// An object that says so is an AddedToken of transformers, and has its own `special`.
bool is_typed(const Field& token) { return token.json().contains("__type"); }

void append_listed(const Field& list, TokenList& tokens) {
  if (!list.json().is_array()) return;
  for (const Field& token : list.items()) {
    tokens.push_back(is_typed(token) ? read_saved_token(token) : read_token(token, true));
  }
}

std::set<json> contents_of(const TokenList& tokens) {
  std::set<json> contents;
  for (const json& token : tokens) contents.insert(token["content"]);
  return contents;
}

TokensById read_decoder(const Field& decoder) {
  TokensById by_id;
  for (const std::string& key : decoder.keys()) {
    int32_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id < 0) decoder[key].refuse("must have an id as its key");
    by_id[id] = read_saved_token(decoder[key]);
  }
  return by_id;
}

// Tokens under keys such as "eos_token" and "image_token". A key keeps its first place when it is set again.
class NamedTokens {
 public:
  explicit NamedTokens(const Json& defaults) {
    for (const std::string_view key : kStandardKeys) tokens_[std::string(key)] = nullptr;
    for (const auto& item : defaults.items()) tokens_[item.key()] = plain_token(item.value(), true);
  }

  // `order` is `section` with its keys as the file has them. A key that is null removes the default.
  void take(const Field& section, const Json& order, auto is_wanted) {
    if (!order.is_object()) return;
    for (const auto& item : order.items()) {
      const Field token = section[item.key()];
      if (!is_wanted(item.key(), token)) continue;
      tokens_[item.key()] = token.is_null() ? json() : read_token(token, true);
      if (!is_typed(token)) given_.insert(item.key());
    }
  }

  std::map<std::string, std::string> texts() const {
    std::map<std::string, std::string> texts;
    for (const auto& item : tokens_.items()) {
      if (exists(item.value())) texts[item.key()] = item.value()["content"];
    }
    return texts;
  }

  TokenList all() const {
    TokenList tokens;
    std::ranges::copy_if(tokens_, std::back_inserter(tokens), exists);
    return tokens;
  }

  // The standard ones that transformers recognizes in added_tokens.json: those that a file sets, unless typed.
  TokenList given() const {
    TokenList tokens;
    for (const std::string_view key : kStandardKeys) {
      if (const std::string name(key); given_.contains(name) && exists(tokens_[name]))
        tokens.emplace_back(tokens_[name]);
    }
    return tokens;
  }

 private:
  static bool exists(const Json& token) { return !token.is_null() && token["content"] != Json(""); }

  Json tokens_;
  std::set<std::string> given_;
};

// One of the two files that name tokens.
struct TokenFile {
  Field content;
  Json order;  // the same, with its keys in the file's order, which decides the ids of new tokens

  TokenFile(Field field, const std::filesystem::path& path)
      : content(std::move(field)), order(content.is_null() ? Json::object() : read_json_object(path)) {}
};

NamedTokens read_named_tokens(const TokenFile& config, const TokenFile& token_map, const Json& defaults) {
  // An access token that was saved with the settings is no part of the vocabulary.
  const auto names_token = [](const std::string& key) { return key.ends_with("_token") && !names_secret(key); };
  const auto is_standard = [](const std::string& key) { return std::ranges::count(kStandardKeys, key) > 0; };
  const auto is_own_text = [&](const std::string& key, const Field& token) {
    return names_token(key) && !is_standard(key) && token.json().is_string();
  };
  const auto any = [](const std::string&, const Field&) { return true; };

  NamedTokens named(defaults);
  named.take(config.content, config.order, [&](const std::string& key, const Field& token) {
    return is_standard(key) || (names_token(key) && (token.is_null() || is_typed(token)));
  });
  named.take(token_map.content, token_map.order, [&](const std::string& key, const Field& token) {
    return names_token(key) && !token.json().is_boolean();
  });
  named.take(config.content, config.order, is_own_text);
  for (const TokenFile* file : {&config, &token_map}) {
    for (const char* key : {kExtraKey, "model_specific_special_tokens"}) {
      named.take(file->content[key], file->order.value(key, Json()), any);
    }
  }
  return named;
}

// The special tokens without a name that the files list. Nothing, if they leave these to the class.
std::optional<TokenList> read_extra_tokens(const Field& config, const Field& token_map) {
  const char* key = config.json().contains(kExtraKey) ? kExtraKey : kOlderExtraKey;
  const bool config_lists = config.json().contains(key) && !config[key].json().is_object();
  if (token_map[kExtraKey].json().is_object() || (!config_lists && token_map[kExtraKey].is_null())) return std::nullopt;
  TokenList tokens;
  append_listed(config[key], tokens);
  append_listed(token_map[kExtraKey], tokens);
  return tokens;
}

TokenList implied_extra_tokens(const ImpliedTokens& implied, const Field& config, const Field& token_map) {
  TokenList tokens(implied.symbols.begin(), implied.symbols.end());
  if (implied.symbols.is_null()) append_listed(token_map[kOlderExtraKey], tokens);
  const auto is_sentinel = [](const json& token) {
    return token["content"].get_ref<const std::string&>().find("<extra_id_") != std::string::npos;
  };
  if (implied.kind == TokenizerClass::kT5 && std::ranges::none_of(tokens, is_sentinel)) {
    for (const std::string& sentinel : sentinel_tokens(config)) tokens.push_back(plain_token(sentinel, true));
  }
  return tokens;
}

// What stands in for added_tokens_decoder: added_tokens.json, and over it tokenizer.json's own list.
TokensById read_older_ids(const std::filesystem::path& path, const Field& saved, const std::set<json>& special) {
  TokensById by_id;
  const OptionalFile file(path);
  const Field ids = file.field();
  for (const std::string& text : ids.is_null() ? std::vector<std::string>() : ids.keys()) {
    json& token = by_id[ids[text].index()] = plain_token(text, special.contains(text));
    token["normalized"] = !special.contains(text);
  }
  if (saved.is_null()) return by_id;
  for (const Field& token : saved.items()) by_id[token["id"].index()] = read_saved_token(token);
  return by_id;
}

}  // namespace

ConfiguredTokens read_configured_tokens(const std::filesystem::path& folder, const Field& config,
                                        const ImpliedTokens& implied) {
  // added_tokens_decoder supersedes both of the older files.
  const Field decoder = config["added_tokens_decoder"];
  const auto map_path = folder / "special_tokens_map.json";
  const OptionalFile map_file(decoder.is_null() ? map_path : "");
  const Field token_map = map_file.field();

  const NamedTokens named =
      read_named_tokens({config, folder / "tokenizer_config.json"}, {token_map, map_path}, implied.defaults);
  const std::optional<TokenList> listed = read_extra_tokens(config, token_map);
  TokenList special = named.all();
  const std::set<json> always_special = contents_of(special);
  std::ranges::copy(listed ? *listed : implied_extra_tokens(implied, config, token_map), std::back_inserter(special));

  std::set<json> stated = contents_of(named.given());
  stated.merge(contents_of(listed.value_or(TokenList())));
  const TokensById by_id =
      decoder.is_null() ? read_older_ids(folder / "added_tokens.json", implied.saved, stated) : read_decoder(decoder);

  // Only the generic class starts from the tokens of tokenizer.json.
  TokenList tokens;
  if (implied.kind == TokenizerClass::kGeneric && !implied.saved.is_null()) {
    for (const Field& token : implied.saved.items()) tokens.push_back(read_saved_token(token));
  }
  std::set<json> added;
  const auto add = [&](json token) {
    if (!added.insert(token).second) return;
    if (always_special.contains(token["content"])) token["special"] = true;
    tokens.push_back(std::move(token));
  };
  ConfiguredTokens result{.named = named.texts()};
  for (const auto& [id, token] : by_id) {
    add(token);
    result.numbered[id] = token["content"];
  }
  const std::set<json> known = contents_of(tokens);
  for (const json& token : special) {
    if (!known.contains(token["content"])) add(token);
  }
  if (implied.kind == TokenizerClass::kQwen2) {
    // This class adds its special tokens once more, without flags.
    for (const json& token : special) tokens.push_back(plain_token(token["content"], true));
  }
  result.list = std::move(tokens);
  return result;
}

}  // namespace partita
