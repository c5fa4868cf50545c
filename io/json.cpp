#include "io/json.h"

#include <unordered_map>
#include <utility>
#include <vector>

#include "core/error.h"
#include "io/files.h"
#include "io/secrets.h"

namespace partita {
namespace {

[[noreturn]] void refuse_json(std::string_view text, std::string_view origin, const Json::exception& error) {
  std::string cause = error.what();
  cause.erase(0, cause.find("] ") + 2);
  cause = cause.substr(0, std::min<size_t>(cause.find("; last read"), 300));
  // A line of a larger file would always be "line 1".
  constexpr std::string_view kFirstLine = "line 1, ";
  const size_t line = cause.find(kFirstLine);
  if (line != std::string::npos && text.find('\n') == std::string_view::npos) cause.erase(line, kFirstLine.size());
  throw InputError("{} is not valid JSON: {}", origin, cause);
}

// Builds a document from the parser's events, within the limits and in linear time. The library's own builders take
// quadratic time over the keys of an ordered object, and with a callback, over a list of objects.
class JsonBuilder {
 public:
  JsonBuilder(std::string_view text, std::string_view origin, const JsonRules& rules)
      : text_(text), origin_(origin), rules_(rules) {}

  Json parse() && {
    Json::sax_parse(text_, this, Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
    return std::move(root_);
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  bool binary(Json::binary_t& /*value*/) { return false; }  // text has none
  bool start_object(size_t /*size*/) { return open(Json::object()); }
  bool start_array(size_t /*size*/) { return open(Json::array()); }
  bool end_array() { return close(); }

  bool end_object() {
    auto& object = open_.back().value->get_ref<Json::object_t&>();
    object.reserve(open_.back().members.size());
    for (auto& [name, value] : open_.back().members) object.emplace_back(std::move(name), std::move(value));
    return close();
  }

  bool key(std::string& name) {
    Container& object = open_.back();
    const auto [found, is_new] = object.places.try_emplace(name, object.members.size());
    if (is_new) object.members.emplace_back(name, nullptr);
    if (!is_new && rules_.refuses_repeated_keys) {
      throw InputError("{}: {} is given twice; keep one", origin_, quote(name));
    }
    member_ = &object.members[found->second].second;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    refuse_json(text_, origin_, error);
  }

 private:
  struct Container {
    Json* value = nullptr;
    // An object's members wait here until it ends, since an ordered object copies its values whenever it grows.
    std::vector<std::pair<std::string, Json>> members;
    std::unordered_map<std::string, size_t> places;  // of the keys in `members`
  };
  static_assert(std::is_nothrow_move_constructible_v<Container>, "pointers into `members` must survive a move");

  Json& place(Json value) {
    if (++values_ > kMostJsonValues) throw InputError("{} holds more than {} values", origin_, kMostJsonValues);
    if (open_.empty()) return root_ = std::move(value);
    Json& parent = *open_.back().value;
    return parent.is_array() ? parent.emplace_back(std::move(value)) : (*member_ = std::move(value));
  }
  bool add(Json value) {
    place(std::move(value));
    return true;
  }
  bool open(Json empty) {
    if (std::ssize(open_) > kMaxNesting) throw InputError("{}: values nest more than {} deep", origin_, kMaxNesting);
    open_.push_back({&place(std::move(empty))});
    return true;
  }
  bool close() {
    open_.pop_back();
    return true;
  }

  std::string_view text_;
  std::string_view origin_;
  JsonRules rules_;
  Json root_;
  std::vector<Container> open_;
  Json* member_ = nullptr;  // where the last key's value goes
  int64_t values_ = 0;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view origin, const JsonRules& rules) {
  return JsonBuilder(text, origin, rules).parse();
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
