#include "io/settings.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace partita {
namespace {

// Letters to drop and add, so that a name with a word left out is nearer than one with another word.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char letter : from) {
    size_t diagonal = costs[0]++;
    for (size_t i = 1; i <= to.size(); ++i) {
      const size_t substitution = diagonal + (std::tolower(static_cast<unsigned char>(letter)) == to[i - 1] ? 0 : 2);
      diagonal = costs[i];
      costs[i] = std::min({substitution, costs[i] + 1, costs[i - 1] + 1});
    }
  }
  return costs.back();
}

std::optional<int64_t> whole_number(const Json& written, int64_t least, int64_t most) {
  const Json value = plain_value(written);
  if (!value.is_number()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::floor(real) || std::abs(real) >= 0x1p63) return std::nullopt;
  const auto number = value.get<int64_t>();
  return number >= least && number <= most ? std::optional(number) : std::nullopt;
}

std::string range_text(int64_t least, int64_t most) {
  return most == Settings::kLargest ? fmt::format("of at least {}", least) : fmt::format("from {} to {}", least, most);
}

}  // namespace

Json plain_value(const Json& value) {
  if (!value.is_string()) return value;
  const auto& text = value.get_ref<const std::string&>();
  const auto spells = [&](const char* word) { return strcasecmp(text.c_str(), word) == 0; };
  if (spells("true") || spells("yes")) return true;
  if (spells("false") || spells("no")) return false;
  if (spells("null") || spells("none")) return nullptr;
  if (text.starts_with('[')) return Json::accept(text) ? parse_json(text, "a list") : value;
  double number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  return failure == std::errc() && end == text.data() + text.size() && std::isfinite(number) ? Json(number) : value;
}

std::vector<std::string_view> split_words(std::string_view text) {
  constexpr std::string_view kSeparators = ", \t\n";
  std::vector<std::string_view> words;
  for (size_t start = text.find_first_not_of(kSeparators); start != std::string_view::npos;) {
    const size_t end = text.find_first_of(kSeparators, start);
    words.push_back(text.substr(start, end - start));
    start = text.find_first_not_of(kSeparators, end);
  }
  return words;
}

Settings::Settings(Json values, std::string origin) : values_(std::move(values)), origin_(std::move(origin)) {
  if (!values_.is_object()) throw InputError("{} must hold keys and values, not {}", origin_, quote(values_));
}

const Json* Settings::find(std::string_view key) const {
  const auto found = values_.find(std::string(key));
  return found == values_.end() || found->is_null() ? nullptr : &*found;
}

template <>
std::optional<bool> Settings::get(std::string_view key) const {
  if (!has(key)) return std::nullopt;
  const Json value = plain_value(*find(key));
  if (const auto number = whole_number(value, 0, 1)) return *number == 1;
  if (!value.is_boolean()) refuse(key, "it must be true or false");
  return value.get<bool>();
}

template <>
std::optional<double> Settings::get(std::string_view key) const {
  if (!has(key)) return std::nullopt;
  const Json value = plain_value(*find(key));
  if (!value.is_number()) refuse(key, "it must be a number");
  return value.get<double>();
}

template <>
std::optional<std::string> Settings::get(std::string_view key) const {
  if (!has(key)) return std::nullopt;
  if (!find(key)->is_string()) refuse(key, "it must be text");
  return find(key)->get<std::string>();
}

std::optional<int64_t> Settings::integer(std::string_view key, int64_t least, int64_t most) const {
  if (!has(key)) return std::nullopt;
  const std::optional<int64_t> number = whole_number(*find(key), least, most);
  if (!number) refuse(key, "it must be a whole number " + range_text(least, most));
  return number;
}

std::optional<std::vector<int64_t>> Settings::integers(std::string_view key, int64_t least, int64_t most) const {
  if (!has(key)) return std::nullopt;
  const Json value = plain_value(*find(key));
  std::vector<int64_t> numbers;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    const std::optional<int64_t> number = whole_number(item, least, most);
    if (!number)
      refuse(key, fmt::format("it must hold whole numbers {}, unlike {}", range_text(least, most), quote(item)));
    numbers.push_back(*number);
  }
  return numbers;
}

Settings Settings::section(std::string_view key) const {
  return {has(key) ? *find(key) : Json::object(), fmt::format("{}: {}", origin_, key)};
}

void Settings::refuse(std::string_view key, std::string_view expectation) const {
  const std::string value = names_secret(key) ? "***" : quote(has(key) ? *find(key) : Json());
  throw InputError("{}: {} is {}, but {}", origin_, key, value, expectation);
}

void Settings::require_known(const std::vector<std::string_view>& known) const {
  for (const auto& item : values_.items()) {
    if (std::count(known.begin(), known.end(), item.key()) == 0) refuse_unknown(item.key(), known);
  }
}

void Settings::refuse_unknown(std::string_view key, const std::vector<std::string_view>& known) const {
  // What follows is a value that has run into its key, and may be a secret.
  const std::string_view name = key.substr(0, key.find_first_of(" \t:=", 1));
  const std::string_view start = name.substr(0, 100);
  const auto nearest = std::min_element(known.begin(), known.end(), [&](std::string_view left, std::string_view right) {
    return edit_distance(start, left) < edit_distance(start, right);
  });
  throw InputError("{}: unknown key {}; the nearest valid one is \"{}\"", origin_,
                   quote(fmt::format("{}{}", name, name == key ? "" : fmt::format("{}...", key[name.size()]))),
                   *nearest);
}

void Settings::refuse_missing(std::string_view key) const {
  throw InputError("{}: {} is missing, and is required", origin_, key);
}

}  // namespace partita
