#include "text/tokenizer/configured_tokens.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

#include "core/printable.h"
#include "text/tokenizer/tokenizer_json.h"

namespace partita {
namespace {

using TokenList = std::vector<Json>;
using TokensById = std::map<int32_t, Json>;

// In the order in which new ones take ids.
constexpr std::array<std::string_view, 7> kStandardKeys{"bos_token", "eos_token", "unk_token", "sep_token",
                                                        "pad_token", "cls_token", "mask_token"};
constexpr const char* kExtraKey = "extra_special_tokens";
constexpr const char* kOlderExtraKey = "additional_special_tokens";

Json plain_token(const std::string& content, bool special) { return {{"content", content}, {"special", special}}; }

// Configuration files spell a token as its text or as an object with flags.
Json read_token(const Settings& token, bool special) {
  if (!token.values().is_object()) return plain_token(token.text(), special);
  Json result = plain_token(token["content"].text(), special);
  for (const char* flag : {"lstrip", "rstrip", "single_word", "normalized"}) {
    if (!token[flag].is_null()) result[flag] = token[flag].flag_or(false);
  }
  return result;
}

Json read_saved_token(const Settings& token) { return read_token(token, token["special"].flag_or(false)); }

// An object that says so is an AddedToken of transformers, and has its own `special`.
bool is_typed(const Settings& token) { return token.values().contains("__type"); }

void append_listed(const Settings& list, TokenList& tokens) {
  if (!list.values().is_array()) return;
  for (const Settings& token : list.items()) {
    tokens.push_back(is_typed(token) ? read_saved_token(token) : read_token(token, true));
  }
}

std::set<Json> contents_of(const TokenList& tokens) {
  std::set<Json> contents;
  for (const Json& token : tokens) contents.insert(token["content"]);
  return contents;
}

TokensById read_decoder(const Settings& decoder) {
  TokensById by_id;
  for (const auto& [key, token] : decoder.members()) {
    int32_t id = -1;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id < 0) token.refuse("its key must be an id");
    by_id[id] = read_saved_token(token);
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

  // The order of the keys in the file decides the ids of new tokens. A key that is null removes the default.
  void take(const Settings& section, auto is_wanted) {
    if (!section.values().is_object()) return;
    for (const auto& [name, token] : section.members()) {
      const std::string key(name);
      if (!is_wanted(key, token)) continue;
      tokens_[key] = token.is_null() ? Json() : read_token(token, true);
      if (!is_typed(token)) given_.insert(key);
    }
  }

  void add_flags_to_plain(const Json& flags) {
    for (const auto& item : flags.items()) {
      Json& token = tokens_[item.key()];
      if (exists(token) && token == plain_token(token["content"], true)) token.update(item.value());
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

NamedTokens read_named_tokens(const Settings& config, const Settings& token_map, const ImpliedTokens& implied) {
  // An access token that was saved with the settings is no part of the vocabulary.
  const auto names_token = [](const std::string& key) { return key.ends_with("_token") && !names_secret(key); };
  const auto is_standard = [](const std::string& key) { return std::ranges::count(kStandardKeys, key) > 0; };
  const auto is_own_text = [&](const std::string& key, const Settings& token) {
    return names_token(key) && !is_standard(key) && token.values().is_string();
  };
  const auto any = [](const std::string&, const Settings&) { return true; };

  NamedTokens named(implied.defaults);
  named.take(config, [&](const std::string& key, const Settings& token) {
    return is_standard(key) || (names_token(key) && (token.is_null() || is_typed(token)));
  });
  named.take(token_map, [&](const std::string& key, const Settings& token) {
    return names_token(key) && !token.values().is_boolean();
  });
  named.take(config, is_own_text);
  for (const Settings* file : {&config, &token_map}) {
    for (const char* key : {kExtraKey, "model_specific_special_tokens"}) {
      named.take((*file)[key], any);
    }
  }
  named.add_flags_to_plain(default_flags(implied.kind));
  return named;
}

// The special tokens without a name that the files list. Nothing, if they leave these to the class.
std::optional<TokenList> read_extra_tokens(const Settings& config, const Settings& token_map) {
  const char* key = config.values().contains(kExtraKey) ? kExtraKey : kOlderExtraKey;
  const bool config_lists = config.values().contains(key) && !config[key].values().is_object();
  if (token_map[kExtraKey].values().is_object() || (!config_lists && token_map[kExtraKey].is_null()))
    return std::nullopt;
  TokenList tokens;
  append_listed(config[key], tokens);
  append_listed(token_map[kExtraKey], tokens);
  return tokens;
}

TokenList implied_extra_tokens(const ImpliedTokens& implied, const Settings& config, const Settings& token_map) {
  TokenList tokens(implied.symbols.begin(), implied.symbols.end());
  if (implied.symbols.is_null()) append_listed(token_map[kOlderExtraKey], tokens);
  const auto is_sentinel = [](const Json& token) {
    return token["content"].get_ref<const std::string&>().find("<extra_id_") != std::string::npos;
  };
  if (implied.kind == TokenizerClass::kPegasus) tokens.clear();
  if (std::ranges::none_of(tokens, is_sentinel)) {
    for (const std::string& text : class_extra_tokens(implied.kind, config)) tokens.push_back(plain_token(text, true));
  }
  return tokens;
}

// What stands in for added_tokens_decoder: added_tokens.json, and over it tokenizer.json's own list.
TokensById read_older_ids(const std::filesystem::path& path, const Settings& saved, const std::set<Json>& special) {
  TokensById by_id;
  const Settings file = read_optional_file(path);
  std::map<std::string, int32_t> ids;  // of two texts with one id, the later in this order counts
  if (!file.is_null()) {
    for (const auto& [text, id] : file.members()) ids.emplace(text, read_index(id));
  }
  for (const auto& [text, id] : ids) {
    Json& token = by_id[id] = plain_token(text, special.contains(text));
    token["normalized"] = !special.contains(text);
  }
  if (saved.is_null()) return by_id;
  for (const Settings& token : saved.items()) by_id[read_index(token["id"])] = read_saved_token(token);
  return by_id;
}

}  // namespace

ConfiguredTokens read_configured_tokens(const std::filesystem::path& folder, const Settings& config,
                                        const ImpliedTokens& implied) {
  // added_tokens_decoder supersedes both of the older files.
  const Settings decoder = config["added_tokens_decoder"];
  const Settings token_map = read_optional_file(decoder.is_null() ? folder / "special_tokens_map.json" : "");

  const NamedTokens named = read_named_tokens(config, token_map, implied);
  const std::optional<TokenList> listed = read_extra_tokens(config, token_map);
  TokenList special = named.all();
  const std::set<Json> always_special = contents_of(special);
  std::ranges::copy(listed ? *listed : implied_extra_tokens(implied, config, token_map), std::back_inserter(special));

  std::set<Json> stated = contents_of(named.given());
  stated.merge(contents_of(listed.value_or(TokenList())));
  const TokensById by_id =
      decoder.is_null() ? read_older_ids(folder / "added_tokens.json", implied.saved, stated) : read_decoder(decoder);

  // Only the generic class starts from the tokens of tokenizer.json.
  TokenList tokens;
  if (implied.kind == TokenizerClass::kGeneric && !implied.saved.is_null()) {
    for (const Settings& token : implied.saved.items()) tokens.push_back(read_saved_token(token));
  }
  std::set<Json> added;
  const auto add = [&](Json token) {
    if (!added.insert(token).second) return;
    if (always_special.contains(token["content"])) token["special"] = true;
    tokens.push_back(std::move(token));
  };
  ConfiguredTokens result{.named = named.texts()};
  for (const auto& [id, token] : by_id) {
    add(token);
    result.numbered[id] = token["content"];
  }
  const std::set<Json> known = contents_of(tokens);
  for (const Json& token : special) {
    if (!known.contains(token["content"])) add(token);
  }
  if (implied.kind == TokenizerClass::kQwen2) {
    // This class adds its special tokens once more, without flags.
    for (const Json& token : special) tokens.push_back(plain_token(token["content"], true));
  }
  result.list = std::move(tokens);
  return result;
}

}  // namespace partita
