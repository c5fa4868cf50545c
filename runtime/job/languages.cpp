#include "runtime/job/languages.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.h"

namespace partita {
namespace {

const LanguageCodes& codes_of(const Tokenizer* tokenizer) {
  static const LanguageCodes none;
  return tokenizer != nullptr ? tokenizer->languages() : none;
}

// All of a few codes. Of many, those that start like `name`, or else the first ones.
std::string offer_codes(const LanguageCodes& codes, const std::string& name) {
  constexpr size_t kMostShown = 12;
  std::vector<std::string> shown;
  for (const std::string& start : {name.substr(0, codes.tokens.size() > kMostShown ? 2 : 0), std::string()}) {
    for (const auto& [code, token] : codes.tokens) {
      if (code.starts_with(start) && shown.size() < kMostShown) shown.push_back(code);
    }
    if (!shown.empty()) break;
  }
  return fmt::format("one of the tokenizer's {} language codes, such as {}", codes.tokens.size(),
                     fmt::join(shown, ", "));
}

}  // namespace

Languages::Languages(const DataKeys& keys, const Tokenizer* tokenizer)
    : keys_(keys), tokenizer_(tokenizer), codes_(codes_of(tokenizer)) {}

std::optional<std::string> Languages::name_of(const TextKey& key, const std::optional<std::string>& own) const {
  return key || !codes_.frames_texts() ? key.stated() : own;
}

std::string Languages::code_of(const TextKey& key, const std::optional<std::string>& name) const {
  if (!name) throw InputError("this model needs {}; set it to {}", key.name(), offer_codes(codes_, ""));
  if (auto code = codes_.find(*name)) return *std::move(code);
  if (key) key.refuse("it must be " + offer_codes(codes_, *name));
  throw InputError("tokenizer_config.json has the unknown language {}; set {} to {}", quote(*name), key.name(),
                   offer_codes(codes_, *name));
}

std::optional<int32_t> Languages::required_id(const TextKey& key, const std::optional<std::string>& name) const {
  return codes_.frames_texts() ? std::optional(id_of(code_of(key, name))) : std::nullopt;
}

std::string Languages::source_text(const std::string& text) const {
  if (codes_.place != LanguageCodes::Place::kInSource) return text;
  const std::string opening(opening_code(text));
  if (opening.empty()) return codes_.tokens.at(code_of(keys_.target_lang, target())) + ' ' + text;
  if (!tokenizer_->find(opening)) {
    throw InputError("the source starts with {}, which the tokenizer lacks; leave that out, and set target_lang to {}",
                     quote(opening), offer_codes(codes_, opening.substr(2)));
  }
  return text;
}

const IntegerKey& Languages::target_key(const GenerationKeys& keys) const {
  return codes_.starts_decoder ? keys.decoder_start_token_id : keys.forced_bos_token_id;
}

bool Languages::stores_target(const GenerationKeys& keys, const Settings& stored) const {
  const Json* id = stored.find(target_key(keys).name());
  return id != nullptr &&
         std::ranges::any_of(codes_.tokens, [&](const auto& code) { return *id == id_of(code.first); });
}

int32_t Languages::forced_token(const GenerationKeys& keys) const {
  const TextKey& key = keys.forced_bos_token;
  if (tokenizer_ == nullptr) key.refuse("the model has no tokenizer; set forced_bos_token_id in its place");
  // M2M-100's code "fr" is also an ordinary piece.
  const auto code = codes_.frames_texts() ? codes_.find(key.value()) : std::nullopt;
  const std::optional<int32_t> id = code ? id_of(*code) : tokenizer_->find(key.value());
  if (!id) {
    key.refuse(codes_.frames_texts() ? "it must be a token, or " + offer_codes(codes_, key.value())
                                     : "the tokenizer has no such token");
  }
  if (keys.forced_bos_token_id && keys.forced_bos_token_id.value() != *id)
    key.refuse(fmt::format("its id is {}, and forced_bos_token_id gives another; leave one of them out", *id));
  return *id;
}

Json Languages::generation_fields(const GenerationKeys& keys, const Settings& stored) const {
  Json fields = Json::object();
  if (codes_.frames_texts() && (keys_.target_lang || (target() && !stores_target(keys, stored))))
    fields[std::string(target_key(keys).name())] = target_role().language.value();
  if (keys.forced_bos_token) fields[std::string(keys.forced_bos_token_id.name())] = forced_token(keys);
  return fields;
}

void Languages::require_target(const GenerationKeys& keys, const Settings& stored) const {
  const bool is_forced = keys.forced_bos_token && !codes_.starts_decoder;
  if (!is_forced && !target_key(keys).is_given() && !stores_target(keys, stored)) target_role();
}

std::optional<std::string> Languages::unheeded_target() const {
  if (codes_.place != LanguageCodes::Place::kNone || !codes_.target || !keys_.target_lang) return std::nullopt;
  // The folder may have "deu" for "de".
  const std::string stated = keys_.target_lang.value();
  if (codes_.target->starts_with(stated.substr(0, stated.find('_')))) return std::nullopt;
  return fmt::format("target_lang is {}, but this model was made to write {}, and no key changes its language",
                     quote(stated), quote(*codes_.target));
}

Json Languages::tokenizer_fields() const {
  Json fields;
  if (!codes_.frames_texts()) return fields;
  if (keys_.source_lang) fields["src_lang"] = code_of(keys_.source_lang, source());
  if (keys_.target_lang) fields["tgt_lang"] = code_of(keys_.target_lang, target());
  return fields;
}

}  // namespace partita
