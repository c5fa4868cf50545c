#include "io/yaml_file.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <sstream>

#include "core/error.h"
#include "io/files.h"
#include "io/utf8.h"
#include "io/yaml_check.h"

namespace partita {
namespace {

// Aliases can make a small file expand without bound.
constexpr int kMostValues = 100'000;
constexpr size_t kMostKeys = 1000;  // of one mapping

// yaml-cpp turns the escapes \N and \_ into the second bytes of their characters alone.
std::string with_whole_escapes(std::string_view scalar) {
  std::string text;
  for (size_t at = 0; (at = find_invalid_utf8(scalar)) != std::string_view::npos; scalar.remove_prefix(at + 1)) {
    text += fmt::format("{}\xC2{}", scalar.substr(0, at), scalar[at]);
  }
  return text.append(scalar);
}

class YamlConverter {
 public:
  explicit YamlConverter(std::string origin) : origin_(std::move(origin)) {}

  Json convert(const YAML::Node& node, int depth) {
    if (depth > kMaxNesting || ++values_ > kMostValues) {
      throw InputError("{} holds more than {} values, or nests more than {} deep", origin_, kMostValues, kMaxNesting);
    }
    if (const std::string& tag = node.Tag(); tag.size() > 1 && !tag.starts_with("tag:yaml.org,2002:")) {
      throw InputError("{}, line {}: YAML takes a leading ! for a tag; put the value in quotes", origin_,
                       node.Mark().line + 1);
    }
    if (node.IsScalar()) return counted(with_whole_escapes(node.Scalar()));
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

// Notes where a document's first value is, unless it is empty.
struct FirstValue final : YAML::EventHandler {
  void OnScalar(const YAML::Mark& at, const std::string&, YAML::anchor_t, const std::string&) override { note(at); }
  void OnSequenceStart(const YAML::Mark& at, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {
    note(at);
  }
  void OnMapStart(const YAML::Mark& at, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {
    note(at);
  }
  void OnDocumentStart(const YAML::Mark& at) override { start = at; }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnSequenceEnd() override {}
  void OnMapEnd() override {}
  void note(const YAML::Mark& at) { value = value.value_or(at); }

  YAML::Mark start;
  std::optional<YAML::Mark> value;
};

// Load passes over all but the first, and starts another wherever the first cannot go on.
void require_one_document(const std::string& text, const std::string& origin) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  std::optional<int> previous;  // at a stray comma, it gives empty documents without end
  for (FirstValue next; parser.HandleNextDocument(next); next.value.reset()) {
    if (previous && (next.value || next.start.pos == previous)) {
      throw InputError("{}, line {} is in a second YAML document; keep one, with its keys indented alike", origin,
                       next.value.value_or(next.start).line + 1);
    }
    previous = next.start.pos;
  }
}

}  // namespace

Json parse_yaml(const std::string& text, const std::string& origin) {
  constexpr size_t kMostMebibytes = 1;  // the parser takes hundreds of times as much memory
  if (text.size() > kMostMebibytes << 20) {
    throw InputError("{} is larger than {} MiB, the limit for YAML", origin, kMostMebibytes);
  }
  check_yaml(text, origin);
  try {
    require_one_document(text, origin);
    return YamlConverter(origin).convert(YAML::Load(text), 0);
  } catch (const YAML::Exception& error) {
    throw InputError("{}, line {} is not valid YAML: {}", origin, error.mark.line + 1, error.msg);
  }
}

}  // namespace partita
