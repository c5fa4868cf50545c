#include "text/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "core/error.h"
#include "text/pattern_syntax.h"
#include "text/unicode.h"

namespace partita {
namespace {

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string error_message(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  return message.data();
}

}  // namespace

Regex::Regex(const Settings& pattern) {
  const bool literal = !pattern["String"].is_null();
  const Settings source = pattern[literal ? "String" : "Regex"];
  const std::optional<std::string> text = literal ? source.text() : to_pcre2_syntax(source.text());
  if (!text) source.refuse("it has && or [^ inside a character class, which is not supported");
  // In the Oniguruma syntax that tokenizers uses, ^ and $ match at every line. \C could split a character.
  const uint32_t syntax = literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(code_units(*text), text->size(), PCRE2_UTF | syntax, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) source.refuse(fmt::format("it is not a valid pattern: {}", error_message(error)));
}

std::vector<Regex::Match> Regex::find_all(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> found(pcre2_match_data_create(1, nullptr),
                                                                                  pcre2_match_data_free);
  std::vector<Match> matches;
  for (size_t from = 0; !text.empty();) {
    const int status =
        pcre2_match(code_.get(), code_units(text), text.size(), from, PCRE2_NO_UTF_CHECK, found.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    if (status < 0) throw InputError("the tokenizer's pattern fails on this text: {}", error_message(status));
    const size_t* bounds = pcre2_get_ovector_pointer(found.get());
    // An empty match where the last one ended does not count.
    if (matches.empty() || bounds[1] != matches.back().end) {
      matches.push_back({bounds[0], bounds[1]});
      from = bounds[1];
    } else if (from < text.size()) {
      from += first_character(text.substr(from)).size();
    } else {
      break;
    }
  }
  return matches;
}

}  // namespace partita
