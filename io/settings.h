#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/json.h"

namespace partita {

// Typed access to a JSON object that a user wrote. A null counts as absent, and a wrong value is an InputError
// that names the origin, the key and the value.
//
// People and YAML quote things loosely, so "8", 8.0 and "8e0" all read as the integer 8, and "True" as true.
class Settings {
 public:
  static constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

  Settings() = default;
  Settings(Json values, std::string origin);

  const std::string& origin() const { return origin_; }
  const Json& values() const { return values_; }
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

  // "<origin>: <key> is <value>, but <expectation>"
  [[noreturn]] void refuse(std::string_view key, std::string_view expectation) const;
  // Refuses the first key that is not one of `known`.
  void require_known(const std::vector<std::string_view>& known) const;
  // Names the nearest of `known`.
  [[noreturn]] void refuse_unknown(std::string_view key, const std::vector<std::string_view>& known) const;

 private:
  [[noreturn]] void refuse_missing(std::string_view key) const;

  Json values_ = Json::object();
  std::string origin_;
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
