#include "io/config_file.h"

#include <strings.h>
#include <yaml-cpp/yaml.h>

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

}  // namespace

Settings read_config_file(const std::filesystem::path& path) {
  if (strcasecmp(path.extension().c_str(), ".json") == 0) return {read_json_object(path), path.string()};
  try {
    return {YamlConverter(path.string()).convert(YAML::Load(read_text_file(path)), 0), path.string()};
  } catch (const YAML::Exception& error) {
    throw InputError("{}, line {} is not valid YAML: {}", path.string(), error.mark.line + 1, error.msg);
  }
}

}  // namespace partita
