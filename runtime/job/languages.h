#pragma once

#include "runtime/job/job.h"
#include "text/tokenizer/tokenizer.h"

namespace partita {

// A job's languages: those of its keys, or else the tokenizer's own. No default stands in for one that is missing,
// since a model would translate all the same. Whatever looks a language up may throw InputError.
class Languages {
 public:
  // `tokenizer` may be null. It and `keys` must outlive this.
  Languages(const DataKeys& keys, const Tokenizer* tokenizer);

  // Whether the tokenizer puts a code on each source and target.
  bool are_coded() const { return codes_.frames_texts(); }

  // As they are spelled, which may be the names of columns.
  std::optional<std::string> source() const { return name_of(keys_.source_lang, codes_.source); }
  std::optional<std::string> target() const { return name_of(keys_.target_lang, codes_.target); }

  TextRole source_role() const { return {.language = required_id(keys_.source_lang, source())}; }
  TextRole target_role() const { return {.is_target = true, .language = required_id(keys_.target_lang, target())}; }
  // With the target's code before it, if the model reads one there and the text has none.
  std::string source_text(const std::string& text) const;

  // The fields of a GenerationConfig that forced_bos_token and the target language give, to lay over `stored`.
  Json generation_fields(const GenerationKeys& keys, const Settings& stored) const;
  // Refuses to generate if nothing tells the model which language to write.
  void require_target(const GenerationKeys& keys, const Settings& stored) const;
  // A notice, if the model has one target language and the job names another.
  std::optional<std::string> unheeded_target() const;

  // The fields of a saved tokenizer_config.json that the job changes, or null.
  Json tokenizer_fields() const;

 private:
  std::optional<std::string> name_of(const TextKey& key, const std::optional<std::string>& own) const;
  std::string code_of(const TextKey& key, const std::optional<std::string>& name) const;
  // Nothing, if the tokenizer frames no text with a code.
  std::optional<int32_t> required_id(const TextKey& key, const std::optional<std::string>& name) const;
  int32_t id_of(const std::string& code) const { return tokenizer_->find(codes_.tokens.at(code)).value(); }
  // The key whose token tells the model the target language, in generation.
  const IntegerKey& target_key(const GenerationKeys& keys) const;
  bool stores_target(const GenerationKeys& keys, const Settings& stored) const;
  int32_t forced_token(const GenerationKeys& keys) const;

  const DataKeys& keys_;
  const Tokenizer* tokenizer_;
  const LanguageCodes& codes_;
};

}  // namespace partita
