#include "io/config_file.h"

#include <strings.h>

#include <algorithm>

#include "core/error.h"
#include "io/files.h"
#include "io/yaml_file.h"

namespace partita {
namespace {

// Where the text, comment or single character that starts at `start` ends.
size_t end_of_token(std::string_view text, size_t start) {
  const std::string_view rest = text.substr(start);
  if (rest.starts_with('#') || rest.starts_with("//")) return std::min(text.find('\n', start), text.size());
  if (rest.starts_with("/*")) return std::min(text.find("*/", start + 2), text.size() - 2) + 2;
  if (!rest.starts_with('"')) return start + 1;
  size_t end = start + 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

// Spaces take the place of what the JSON parser would refuse, so its errors still give the right line and column.
Settings parse_config(std::string text, const std::string& origin) {
  char* last_comma = nullptr;
  for (size_t start = 0, end = 0; start < text.size(); start = end) {
    end = end_of_token(text, start);
    const char first = text[start];
    if (first == '#') std::fill_n(&text[start], end - start, ' ');
    if (first == '#' || first == '/' || std::isspace(static_cast<unsigned char>(first)) != 0) continue;
    if (last_comma != nullptr && (first == '}' || first == ']')) *last_comma = ' ';
    last_comma = first == ',' ? &text[start] : nullptr;
  }
  return {parse_json(text, origin, {.refuses_repeated_keys = true}), origin};
}

}  // namespace

Settings read_inline_config(const Setting& setting) {
  if (!setting) return {};
  const std::string origin = fmt::format("{}: {}", setting.origin(), setting.key());
  const Json& value = setting.value();
  return value.is_string() ? parse_config(value.get<std::string>(), origin) : Settings(value, origin);
}

Settings read_config_file(const std::filesystem::path& path) {
  std::string text = read_text_file(path, kUserSettings);
  const auto is_named = [&](const char* extension) { return strcasecmp(path.extension().c_str(), extension) == 0; };
  const bool opens_with_brace = text[std::min(text.find_first_not_of(" \t\n"), text.size())] == '{';
  if (is_named(".json") || (opens_with_brace && !is_named(".yaml") && !is_named(".yml"))) {
    return parse_config(std::move(text), path.string());
  }
  return {parse_yaml(text, path.string()), path.string()};
}

Settings read_named_or_inline_config(const Setting& setting) {
  const bool is_path = setting && setting.value().is_string() && !setting.value().get<std::string>().starts_with('{');
  return is_path ? read_config_file(setting.value().get<std::string>()) : read_inline_config(setting);
}

}  // namespace partita
