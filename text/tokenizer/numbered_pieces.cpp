#include "text/tokenizer/numbered_pieces.h"

#include "core/error.h"
#include "text/replace_all.h"
#include "text/tokenizer/byte_symbols.h"
#include "text/tokenizer/language_codes.h"
#include "text/tokenizer/tokenizer_json.h"
#include "text/unicode.h"

namespace partita {
namespace {

// As Python's strip(), for which the four separators of ASCII are spaces too.
std::string_view python_strip(std::string_view text) {
  const auto goes = [](std::string_view character) {
    return is_space(character) || (character.size() == 1 && character[0] >= '\x1C' && character[0] <= '\x1F');
  };
  while (goes(first_character(text))) text.remove_prefix(first_character(text).size());
  while (goes(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

}  // namespace

NumberedPieces::NumberedPieces(const std::filesystem::path& model, const std::filesystem::path& vocabulary,
                               const Options& options)
    : rules_(read_sentencepiece(model), model.string()), is_marian_(options.is_marian) {
  const Settings file = Settings::strict(read_tokenizer_json(vocabulary), vocabulary.string());
  const auto members = file.members();
  std::vector<Trie::Entry> entries;
  for (const auto& [text, entry] : members) {
    // The limit leaves room for skipped ids, and keeps a damaged one from filling the memory.
    const auto id = static_cast<int32_t>(entry.whole_number(0, 2 * std::ssize(members)));
    if (id >= std::ssize(pieces_)) pieces_.resize(id + 1);
    pieces_[id] = text;
    entries.emplace_back(text, id);
  }
  for (const std::string& text : options.appended) {
    entries.emplace_back(text, pieces_.size());
    pieces_.push_back(text);
  }
  ids_ = Trie(std::move(entries));
  const std::optional<int32_t> unknown = ids_.find(options.unknown);
  if (!unknown) throw InputError("{} lacks the unknown token {}", vocabulary.string(), quote(options.unknown));
  unknown_id_ = *unknown;
}

void NumberedPieces::encode(std::string_view text, std::vector<int32_t>& ids) const {
  const std::string_view code = is_marian_ ? opening_code(text) : "";
  if (!code.empty()) ids.push_back(find(code).value_or(unknown_id_));
  for (const std::string& part : rules_.split(text.substr(code.size())))
    ids.push_back(find(part).value_or(unknown_id_));
}

std::string NumberedPieces::join(const std::vector<std::string>& tokens) const {
  std::string text = rules_.join(tokens);
  if (is_marian_) text = replace_all(text, kSpaceMarker, " ");
  return std::string(python_strip(text));
}

std::string NumberedPieces::bytes_of(const std::string& token) const {
  const std::optional<char> byte = byte_of_piece(token);
  return byte ? std::string(1, *byte) : replace_all(token, kSpaceMarker, " ");
}

}  // namespace partita
