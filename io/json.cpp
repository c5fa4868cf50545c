#include "io/json.h"

#include "core/error.h"
#include "io/files.h"
#include "io/json_builder.h"
#include "io/secrets.h"

namespace partita {

Json parse_json(std::string_view text, std::string_view origin, const JsonRules& rules) {
  return JsonBuilder<Json>::parse(text, origin, rules);
}

void refuse_json(std::string_view text, std::string_view origin, const Json::exception& error) {
  std::string cause = error.what();
  cause.erase(0, cause.find("] ") + 2);
  cause = cause.substr(0, std::min<size_t>(cause.find("; last read"), 300));
  // A line of a larger file would always be "line 1".
  constexpr std::string_view kFirstLine = "line 1, ";
  const size_t line = cause.find(kFirstLine);
  if (line != std::string::npos && text.find('\n') == std::string_view::npos) cause.erase(line, kFirstLine.size());
  throw InputError("{} is not valid JSON: {}", origin, cause);
}

Json read_json_object(const std::filesystem::path& path) {
  Json value = parse_json(read_text_file(path), path.string());
  if (!value.is_object()) throw InputError("{} must hold a JSON object, not {}", path.string(), quote(value));
  return value;
}

std::string quote(const Json& value) {
  constexpr size_t kLongest = 80;
  std::string text = without_secrets(value).dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

}  // namespace partita
