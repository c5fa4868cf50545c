#include "io/config_file.h"

#include <strings.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "io/files.h"

namespace partita {
namespace {

// Aliases can make a small file expand without bound.
constexpr int kMostValues = 100'000;
constexpr size_t kMostKeys = 1000;  // of one mapping

class YamlConverter {
 public:
  explicit YamlConverter(std::string origin) : origin_(std::move(origin)) {}

  Json convert(const YAML::Node& node, int depth) {
    if (depth > kMaxNesting || ++values_ > kMostValues) {
      throw InputError("{} holds more than {} values, or nests more than {} deep", origin_, kMostValues, kMaxNesting);
    }
    if (node.IsScalar()) return counted(node.Scalar());
    if (node.IsSequence()) {
      Json list = Json::array();
      for (const YAML::Node& item : node) list.push_back(convert(item, depth + 1));
      return list;
    }
    if (!node.IsMap()) return nullptr;
    if (node.size() > kMostKeys) throw InputError("{} has more than {} keys in one place", origin_, kMostKeys);
    Json object = Json::object();
    for (const auto& entry : node) {
      const std::string key = counted(entry.first.as<std::string>());
      if (object.contains(key)) {
        throw InputError("{}, line {}: {} is given twice; keep one", origin_, entry.first.Mark().line + 1, key);
      }
      object[key] = convert(entry.second, depth + 1);
    }
    return object;
  }

 private:
  std::string counted(std::string text) {
    bytes_ += std::ssize(text);
    if (bytes_ <= kUserSettings.mebibytes << 20) return text;
    throw InputError("{} expands to more than {} MiB", origin_, kUserSettings.mebibytes);
  }

  std::string origin_;
  int values_ = 0;
  int64_t bytes_ = 0;
};

YAML::Node only_document(const std::string& text, const std::string& origin) {
  constexpr size_t kMostMebibytes = 1;  // the parser takes hundreds of times as much memory
  if (text.size() > kMostMebibytes << 20) {
    throw InputError("{} is larger than {} MiB, the limit for YAML", origin, kMostMebibytes);
  }
  // The parser would pass over all but the first.
  std::istringstream lines(text);
  bool has_content = false;
  bool has_ended = false;
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    const size_t first = line.find_first_not_of(" \t");
    if (first == std::string::npos || line[first] == '#' || line[0] == '%') continue;
    if (line.starts_with("---") || line.starts_with("...")) {
      has_ended = has_content;
    } else if (has_ended) {
      throw InputError("{}, line {} is in a second YAML document; keep one", origin, number);
    } else {
      has_content = true;
    }
  }
  return YAML::Load(text);
}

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
  try {
    return {YamlConverter(path.string()).convert(only_document(text, path.string()), 0), path.string()};
  } catch (const YAML::Exception& error) {
    throw InputError("{}, line {} is not valid YAML: {}", path.string(), error.mark.line + 1, error.msg);
  }
}

Settings read_named_or_inline_config(const Setting& setting) {
  const bool is_path = setting && setting.value().is_string() && !setting.value().get<std::string>().starts_with('{');
  return is_path ? read_config_file(setting.value().get<std::string>()) : read_inline_config(setting);
}

}  // namespace partita
