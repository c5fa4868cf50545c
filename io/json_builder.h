#pragma once

#include <string>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "core/error.h"
#include "io/json.h"

namespace partita {

// Builds a document from the parser's events, within the limits and in linear time. The library's own builders take
// quadratic time over the keys of an ordered object, and with a callback, over a list of objects.
template <typename Document>
class JsonBuilder {
 public:
  static Document parse(std::string_view text, std::string_view origin, const JsonRules& rules) {
    JsonBuilder builder(text, origin, rules);
    Document::sax_parse(text, &builder, Document::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
    return std::move(builder.root_);
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  bool binary(typename Document::binary_t& /*value*/) { return false; }  // text has none
  bool start_object(size_t /*size*/) { return open(Document::object()); }
  bool start_array(size_t /*size*/) { return open(Document::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    auto& members = open_.back().value->template get_ref<typename Document::object_t&>();
    const size_t before = members.size();
    if constexpr (std::is_same_v<Document, Json>) {
      const auto [place, is_new] = open_.back().places.try_emplace(name, before);
      if (is_new) members.emplace_back(name, nullptr);
      member_ = &(members.begin() + place->second)->second;
    } else {
      member_ = &members[name];
    }
    if (members.size() == before && rules_.refuses_repeated_keys) {
      throw InputError("{}: {} is given twice; keep one", origin_, quote(name));
    }
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    refuse_json(text_, origin_, error);
  }

 private:
  struct Container {
    Document* value = nullptr;
    std::unordered_map<std::string, size_t> places;  // of an ordered object's keys
  };

  JsonBuilder(std::string_view text, std::string_view origin, const JsonRules& rules)
      : text_(text), origin_(origin), rules_(rules) {}

  Document& place(Document value) {
    if (++values_ > kMostJsonValues) throw InputError("{} holds more than {} values", origin_, kMostJsonValues);
    if (open_.empty()) return root_ = std::move(value);
    Document& parent = *open_.back().value;
    return parent.is_array() ? parent.emplace_back(std::move(value)) : (*member_ = std::move(value));
  }
  bool add(Document value) {
    place(std::move(value));
    return true;
  }
  bool open(Document empty) {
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
  Document root_;
  std::vector<Container> open_;
  Document* member_ = nullptr;  // where the last key's value goes
  int64_t values_ = 0;
};

}  // namespace partita
