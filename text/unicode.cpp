#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "core/error.h"
#include "text/ascii.h"
#include "text/unicode_versions.h"

namespace partita {
namespace {

bool within(int32_t code, int32_t first, int32_t last) { return first <= code && code <= last; }

// Word characters that utf8proc's categories miss: the joiners and enclosed letters, then what Unicode 15.1 and 16
// added, so that the answer is the same with utf8proc 2.8 and 2.9 as in tokenizers.
constexpr CodeRange kOtherWordRanges[] = {
    {0x200C, 0x200D},   {0x24B6, 0x24E9},   {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189},
    {0x897, 0x897},     {0x1C89, 0x1C8A},   {0xA7CB, 0xA7CD},   {0xA7DA, 0xA7DC},   {0x105C0, 0x105F3},
    {0x10D40, 0x10D65}, {0x10D69, 0x10D6D}, {0x10D6F, 0x10D85}, {0x10EC2, 0x10EC4}, {0x10EFC, 0x10EFC},
    {0x11380, 0x11389}, {0x1138B, 0x1138B}, {0x1138E, 0x1138E}, {0x11390, 0x113B5}, {0x113B7, 0x113C0},
    {0x113C2, 0x113C2}, {0x113C5, 0x113C5}, {0x113C7, 0x113CA}, {0x113CC, 0x113D3}, {0x113E1, 0x113E2},
    {0x116D0, 0x116E3}, {0x11BC0, 0x11BE0}, {0x11BF0, 0x11BF9}, {0x11F5A, 0x11F5A}, {0x13460, 0x143FA},
    {0x16100, 0x16139}, {0x16D40, 0x16D6C}, {0x16D70, 0x16D79}, {0x18CFF, 0x18CFF}, {0x1CCF0, 0x1CCF9},
    {0x1E5D0, 0x1E5FA}, {0x2EBF0, 0x2EE5D}};

// Older utf8proc tables lack the combining marks of Unicode 16 and 17. Those of three bytes can end a grapheme short
// enough for a CharacterMap, so an old mark stands in for them.
int32_t with_known_grapheme_class(int32_t code) {
  constexpr int32_t kCombiningAcute = 0x301;
  return code == 0x897 || within(code, 0x1ACF, 0x1ADD) || within(code, 0x1AE0, 0x1AEB) ? kCombiningAcute : code;
}

// The size of the longest start of `bytes` that more bytes could make a character, or else 1.
size_t broken_character_size(std::string_view bytes) {
  for (const size_t size : {3, 2}) {
    if (size > bytes.size()) continue;
    const std::string padded = std::string(bytes.substr(0, size)) + "\x80\x80";
    const int32_t code = first_code_point(padded);
    if (code >= 0 && to_utf8(code).size() > size) return size;
  }
  return 1;
}

std::string compose_with_utf8proc(std::string_view text, int options) {
  options |= UTF8PROC_STABLE | UTF8PROC_COMPOSE;
  uint8_t* bytes = nullptr;
  const utf8proc_ssize_t size = utf8proc_map(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &bytes,
                                             static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<uint8_t, decltype(&std::free)> owner(bytes, std::free);
  if (size < 0) throw Error("cannot normalize the text: {}", utf8proc_errmsg(size));
  return {bytes, bytes + size};
}

}  // namespace

int32_t first_code_point(std::string_view text) {
  int32_t code = -1;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), static_cast<utf8proc_ssize_t>(text.size()), &code);
  return code;
}

std::string to_utf8(int32_t code) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.data(), bytes.data() + utf8proc_encode_char(code, bytes.data())};
}

std::string replace_invalid_bytes(std::string_view bytes, std::string_view replacement) {
  std::string text;
  for (size_t bad = find_invalid_utf8(bytes); bad != std::string_view::npos; bad = find_invalid_utf8(bytes)) {
    text.append(bytes.substr(0, bad)).append(replacement);
    bytes.remove_prefix(bad + 1);
  }
  return text.append(bytes);
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  for (size_t at = find_invalid_utf8(bytes); at != std::string_view::npos; at = find_invalid_utf8(bytes)) {
    text.append(bytes.substr(0, at)).append(kReplacementCharacter);
    bytes.remove_prefix(at + broken_character_size(bytes.substr(at)));
  }
  return text.append(bytes);
}

std::vector<std::string_view> characters_of(std::string_view text) {
  std::vector<std::string_view> characters;
  characters.reserve(text.size());
  for (; !text.empty(); text.remove_prefix(characters.back().size())) characters.push_back(first_character(text));
  return characters;
}

std::string_view first_character(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && is_continuation_byte(text[size])) ++size;
  return text.substr(0, size);
}

std::string_view last_character(std::string_view text) {
  size_t start = text.empty() ? 0 : text.size() - 1;
  while (start > 0 && is_continuation_byte(text[start])) --start;
  return text.substr(start);
}

std::string_view first_grapheme(std::string_view text) {
  int32_t state = 0;
  int32_t previous = with_known_grapheme_class(first_code_point(text));
  size_t size = first_character(text).size();
  while (size < text.size()) {
    const int32_t next = with_known_grapheme_class(first_code_point(text.substr(size)));
    if (utf8proc_grapheme_break_stateful(previous, next, &state)) break;
    previous = next;
    size += first_character(text.substr(size)).size();
  }
  return text.substr(0, size);
}

bool is_space(std::string_view character) {
  const int32_t code = first_code_point(character);
  if (code <= 0x85) return code == ' ' || within(code, '\t', '\r') || code == 0x85;
  return within(utf8proc_category(code), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_word_character(std::string_view character) {
  if (character.empty()) return false;
  const int32_t code = first_code_point(character);
  const utf8proc_category_t category = utf8proc_category(code);
  const bool letter_mark_or_digit = within(category, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL);
  return letter_mark_or_digit || category == UTF8PROC_CATEGORY_PC || is_among(kOtherWordRanges, code);
}

bool is_number(std::string_view character) {
  const int32_t code = first_code_point(character);
  return within(utf8proc_category(code), UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO) || is_among(kNewerNumbers, code) ||
         is_among(kNewestNumbers, code);
}

bool is_punctuation(std::string_view character) {
  const int32_t code = first_code_point(character);
  if (code < 0x80) return within(code, '!', '~') && !is_ascii_alphanumeric(character.front());
  const bool in_category = within(utf8proc_category(code), UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
  return in_category ? !is_among(kLaterPunctuation, code) : is_among(kFormerPunctuation, code);
}

std::string compose(std::string_view text, bool compatibility) {
  const int options = compatibility ? UTF8PROC_COMPAT : 0;
  std::string result;
  size_t done = 0;
  for (const std::string_view character : characters_of(text)) {
    if (character.size() == 1 || !is_among(kNeverNormalized, first_code_point(character))) continue;
    const size_t at = character.data() - text.data();
    result.append(compose_with_utf8proc(text.substr(done, at - done), options)).append(character);
    done = at + character.size();
  }
  return result.append(compose_with_utf8proc(text.substr(done), options));
}

std::string fold_case(std::string_view text) {
  return compose_with_utf8proc(text, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD);
}

std::string_view trim_start(std::string_view text) {
  while (is_space(first_character(text))) text.remove_prefix(first_character(text).size());
  return text;
}

std::string_view trim_end(std::string_view text) {
  while (is_space(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

}  // namespace partita
