#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/json.h"

namespace partita {

// Checked access to JSON that a user wrote: a job, a config.json, a data row, a tokenizer. A Settings is one value in a
// read-only document, with the name that errors give it. Copies and the values taken from it share the document.
//
// A null counts as absent. A wrong value is an InputError: "<file>: <key>: <inner key> is <value>, but <expectation>".
// A look-up by key takes linear time, so walk a large object with members().
class Settings {
 public:
  static constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

  // An empty object.
  Settings();
  // An object. People and YAML quote things loosely, so "8", 8.0 and "8e0" all read as 8, and "True" as true.
  Settings(Json values, std::string origin);
  // Any value, read by its JSON type alone. It is for a file that other programs read too, to which "false" is true.
  static Settings strict(Json document, std::string origin);
  // The same without a copy. `document` must outlive the result and all values taken from it.
  static Settings strict_view(const Json& document, std::string origin);

  // The file, and the keys that lead to this value.
  const std::string& origin() const { return origin_; }
  const Json& values() const { return *values_; }
  bool is_null() const { return values_->is_null(); }

  // This value, which must be there and have the type.
  bool flag() const;
  double number() const;
  int64_t whole_number(int64_t least, int64_t most = kLargest) const;
  const std::string& text() const;
  std::vector<Settings> items() const;
  std::vector<std::pair<std::string_view, Settings>> members() const;  // in the order written

  bool flag_or(bool fallback) const { return is_null() ? fallback : flag(); }
  std::string text_or(const std::string& fallback) const { return is_null() ? fallback : text(); }

  // The value under a key. It is null if the key is absent, or if this value is null.
  Settings operator[](std::string_view key) const;
  bool has(std::string_view key) const { return find(key) != nullptr; }
  const Json* find(std::string_view key) const;

  // T is bool, double or std::string.
  template <typename T>
  std::optional<T> get(std::string_view key) const;
  std::optional<int64_t> integer(std::string_view key, int64_t least, int64_t most = kLargest) const;
  // One integer, or a list of them.
  std::optional<std::vector<int64_t>> integers(std::string_view key, int64_t least, int64_t most) const;
  // A nested object; empty if absent.
  Settings section(std::string_view key) const;

  template <typename T>
  T require(std::string_view key) const {
    std::optional<T> value = get<T>(key);
    if (!value) refuse_missing(key);
    return *std::move(value);
  }

  // "<origin> is <value>, but <expectation>"
  [[noreturn]] void refuse(std::string_view expectation) const;
  [[noreturn]] void refuse(std::string_view key, std::string_view expectation) const;
  // `supported` lists the values that would do.
  [[noreturn]] void refuse_unsupported(std::string_view supported) const;
  // Where else a key is valid, as "in zero_optimization". Empty if nowhere.
  using PlaceOfKey = std::function<std::string(std::string_view key)>;
  // Refuses the first key that is not one of `known`, and names its place and a known key like it, if it has them.
  void require_known(const std::vector<std::string_view>& known, const PlaceOfKey& place_of = {}) const;

 private:
  Settings(std::shared_ptr<const Json> values, std::string origin, bool is_strict);

  Settings inner(const Json& value, std::string origin) const;
  Settings member(std::string_view key, const Json& value) const;
  // `written` as a plain value, or as it is if this is strict.
  Json plain(const Json& written) const;
  std::optional<int64_t> integer_in(const Json& written, int64_t least, int64_t most) const;
  void require_object() const;
  [[noreturn]] void refuse_missing(std::string_view key) const;

  std::shared_ptr<const Json> values_;
  std::string origin_;
  std::optional<size_t> key_start_;  // in origin_, if this is an object's member
  bool is_strict_ = false;
};

template <>
std::optional<bool> Settings::get(std::string_view key) const;
template <>
std::optional<double> Settings::get(std::string_view key) const;
template <>
std::optional<std::string> Settings::get(std::string_view key) const;

// A value as its plainest type: text that spells a number, a boolean, null or a JSON list becomes that.
Json plain_value(const Json& value);

// The parts of `text` between commas and white space.
std::vector<std::string_view> split_words(std::string_view text);

}  // namespace partita
