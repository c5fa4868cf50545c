#include "text/tokenizer/language_codes.h"

#include <vector>

namespace partita {

std::optional<std::string> LanguageCodes::find(const std::string& name) const {
  std::vector<std::string> near;
  for (const auto& [code, token] : tokens) {
    if (name == code || name == token) return code;
    if (code.starts_with(name + '_') || (name.starts_with(code + '_') && place != Place::kInSource))
      near.push_back(code);
  }
  return near.size() == 1 ? std::optional(near.front()) : std::nullopt;
}

std::string_view opening_code(std::string_view text) {
  constexpr std::string_view kEnd = "<<";
  const size_t end = text.starts_with(">>") ? text.find(kEnd) : std::string_view::npos;
  return end == std::string_view::npos ? "" : text.substr(0, end + kEnd.size());
}

}  // namespace partita
