#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/unicode.h"

namespace partita {

AddedTokens::AddedTokens(const Settings& list, const SubwordModel& model, const Normalizer& normalizer,
                         bool splits_special)
    : vocabulary_size_(model.size()), splits_special_(splits_special) {
  if (list.is_null()) return;
  for (const Settings& entry : list.items()) {
    const std::string content = entry["content"].text();
    if (content.empty()) continue;
    if (!ids_.contains(content)) {
      const std::optional<int32_t> known = model.find(content);
      ids_[content] = known ? *known : vocabulary_size_++;
    }
    const bool special = entry["special"].flag_or(false);
    const bool normalized = entry["normalized"].flag_or(!special);
    // As in tokenizers, a token that is listed again stays special, and keeps a normalized spelling.
    Token& token = tokens_.try_emplace(ids_[content], Token{content, content}).first->second;
    if (normalized) token.text = normalizer({content}).text;
    token.lstrip = entry["lstrip"].flag_or(false);
    token.rstrip = entry["rstrip"].flag_or(false);
    token.single_word = entry["single_word"].flag_or(false);
    token.normalized = normalized;
    token.special |= special;
  }
  std::vector<Trie::Entry> raw, normalized;
  for (const auto& [id, token] : tokens_) {
    (token.normalized ? normalized : raw).emplace_back(token.normalized ? token.text : token.content, id);
  }
  raw_ = Trie(std::move(raw));
  normalized_ = Trie(std::move(normalized));
}

void AddedTokens::encode(const Fragment& input, Pass pass, std::vector<int32_t>& ids,
                         const std::function<void(Fragment)>& encode_rest) const {
  const Trie& trie = pass == Pass::kRawText ? raw_ : normalized_;
  const std::string_view text = input.text;
  size_t encoded = 0;
  for (size_t end = 0; end < text.size();) {
    const size_t begin = end++;
    int32_t id = -1;
    trie.for_each_prefix(text.substr(begin), [&](size_t size, int32_t longer) {
      end = begin + size;
      id = longer;
    });
    if (id < 0) continue;

    const Token& token = tokens_.at(id);
    if (token.special && splits_special_) continue;
    if (token.single_word && (is_word_character(last_character(text.substr(0, begin))) ||
                              is_word_character(first_character(text.substr(end))))) {
      continue;
    }
    // A token may start inside the spaces that the one before it took.
    std::string_view before = text.substr(encoded, std::max(begin, encoded) - encoded);
    if (token.lstrip) before = trim_end(before);
    if (!before.empty()) encode_rest(input.slice(before));
    ids.push_back(id);
    encoded = token.rstrip ? text.size() - trim_start(text.substr(std::max(end, encoded))).size() : end;
  }
  if (encoded < text.size()) encode_rest(input.slice(text.substr(encoded)));
}

const AddedTokens::Token* AddedTokens::find(int32_t id) const {
  const auto found = tokens_.find(id);
  return found == tokens_.end() ? nullptr : &found->second;
}

}  // namespace partita
