#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "io/settings.h"
#include "text/tokenizer/normalizers.h"
#include "text/tokenizer/subword_model.h"
#include "text/tokenizer/trie.h"

namespace partita {

// Tokens that are cut out of the text whole, before the other stages see it.
class AddedTokens {
 public:
  struct Token {
    std::string content;
    std::string text;  // as decoding spells it, and as it is matched in normalized text
    bool lstrip, rstrip, single_word, normalized, special;
  };
  enum class Pass { kRawText, kNormalizedText };

  // From tokenizer.json's "added_tokens". As in tokenizers, the file's ids do not count: a token has its id in `model`
  // or else the next free one. With `splits_special`, the text of a special token is ordinary text.
  AddedTokens(const Settings& list, const SubwordModel& model, const Normalizer& normalizer, bool splits_special);

  // Appends the ids of the pass's tokens, and calls `encode_rest` in order on each non-empty stretch around them.
  void encode(const Fragment& input, Pass pass, std::vector<int32_t>& ids,
              const std::function<void(Fragment)>& encode_rest) const;

  // Null if `id` is not an added token.
  const Token* find(int32_t id) const;

  // `content` must be that of an added token.
  int32_t id_of(const std::string& content) const { return ids_.at(content); }
  const std::map<std::string, int32_t>& ids() const { return ids_; }

  // Of the model and these tokens together.
  int32_t vocabulary_size() const { return vocabulary_size_; }

 private:
  std::map<int32_t, Token> tokens_;
  std::map<std::string, int32_t> ids_;
  Trie raw_, normalized_;
  int32_t vocabulary_size_;
  bool splits_special_;
};

}  // namespace partita
