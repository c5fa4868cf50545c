#include "text/pattern_syntax.h"

#include <fmt/format.h>

#include "text/unicode_versions.h"

namespace partita {
namespace {

// PCRE2's own \s also takes U+180E.
constexpr std::string_view kSpaces = R"(\t-\r\x{85}\p{Z})";

// One byte, an escape, a POSIX class, or the bracket that opens a class with its negation.
std::string_view first_element(std::string_view rest, bool in_class) {
  for (const std::string_view whole : {"\\p{L}", "\\p{N}", "[^"}) {
    if (rest.starts_with(whole)) return whole;
  }
  const size_t posix_end = in_class && rest.starts_with("[:") ? rest.find(":]", 2) : std::string_view::npos;
  if (posix_end != std::string_view::npos) return rest.substr(0, posix_end + 2);
  return rest.substr(0, rest.front() == '\\' ? 2 : 1);
}

std::string spell_ranges(std::span<const CodeRange> ranges) {
  std::string text;
  for (const auto [first, last] : ranges) text += fmt::format("\\x{{{:X}}}-\\x{{{:X}}}", first, last);
  return text;
}

std::string respell(std::string_view element, bool in_class) {
  const auto set = [in_class](const std::string& members) { return in_class ? members : "[" + members + "]"; };
  if (element == "\\s") return set(std::string(kSpaces));
  if (element == "\\S") return in_class ? "\\x{180E}\\S" : fmt::format("[^{}]", kSpaces);
  if (element == "\\p{L}") return set("\\p{L}" + spell_ranges(kNewerLetters));
  if (element == "\\p{N}") return set("\\p{N}" + spell_ranges(kNewerNumbers));
  return std::string(element);
}

}  // namespace

std::optional<std::string> to_pcre2_syntax(std::string_view pattern) {
  std::string result;
  int depth = 0;
  bool class_is_empty = false;
  while (!pattern.empty()) {
    const std::string_view element = first_element(pattern, depth > 0);
    if (depth > 0 && (element == "[^" || pattern.starts_with("&&"))) return std::nullopt;
    pattern.remove_prefix(element.size());
    const bool opens = element == "[" || element == "[^";
    // A nested class adds its members to the outer one, so its brackets go.
    if (opens) {
      if (++depth == 1) result += element;
    } else if (element == "]" && depth > 0 && !class_is_empty) {
      if (--depth == 0) result += element;
    } else {
      // These are plain characters at a class's edge, and must stay so without the brackets.
      const bool at_edge = class_is_empty || (depth > 0 && element == "-" && pattern.starts_with(']'));
      if (at_edge && (element == "-" || element == "]")) result += '\\';
      result += respell(element, depth > 0);
    }
    class_is_empty = opens;
  }
  return result;
}

}  // namespace partita
