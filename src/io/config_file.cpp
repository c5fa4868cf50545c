#include "io/config_file.h"

#include <strings.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "core/error.h"
#include "io/files.h"

namespace partita {
namespace {

// Aliases can make a small file expand without bound.
constexpr int kMostValues = 100'000;

class YamlConverter {
 public:
  explicit YamlConverter(std::string origin) : origin_(std::move(origin)) {}

  Json convert(const YAML::Node& node, int depth) {
    if (depth > kMaxNesting || ++values_ > kMostValues) {
      throw InputError("{} holds more than {} values, or nests more than {} deep", origin_, kMostValues, kMaxNesting);
    }
    if (node.IsScalar()) return node.Scalar();
    if (node.IsSequence()) {
      Json list = Json::array();
      for (const YAML::Node& item : node) list.push_back(convert(item, depth + 1));
      return list;
    }
    if (!node.IsMap()) return nullptr;
    Json object = Json::object();
    for (const auto& entry : node) {
      const auto key = entry.first.as<std::string>();
      if (object.contains(key)) {
        throw InputError("{}, line {}: {} is given twice; keep one", origin_, entry.first.Mark().line + 1, key);
      }
      object[key] = convert(entry.second, depth + 1);
    }
    return object;
  }

 private:
  std::string origin_;
  int values_ = 0;
};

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
  return {parse_json(text, origin), origin};
}

}  // namespace

Settings read_inline_config(const Setting& setting) {
  if (!setting) return {};
  const std::string origin = fmt::format("{}: {}", setting.origin(), setting.key());
  const Json& value = setting.value();
  return value.is_string() ? parse_config(value.get<std::string>(), origin) : Settings(value, origin);
}

Settings read_config_file(const std::filesystem::path& path) {
  if (strcasecmp(path.extension().c_str(), ".json") == 0) return parse_config(read_text_file(path), path.string());
  try {
    return {YamlConverter(path.string()).convert(YAML::Load(read_text_file(path)), 0), path.string()};
  } catch (const YAML::Exception& error) {
    throw InputError("{}, line {} is not valid YAML: {}", path.string(), error.mark.line + 1, error.msg);
  }
}

Settings read_named_or_inline_config(const Setting& setting) {
  const bool is_path = setting && setting.value().is_string() && !setting.value().get<std::string>().starts_with('{');
  return is_path ? read_config_file(setting.value().get<std::string>()) : read_inline_config(setting);
}

}  // namespace partita
