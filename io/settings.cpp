#include "io/settings.h"

#include <strings.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "io/suggestions.h"

namespace partita {
namespace {

const Json& empty_object() {
  static const Json kEmpty = Json::object();
  return kEmpty;
}

std::shared_ptr<const Json> unowned(const Json& value) { return {std::shared_ptr<const Json>(), &value}; }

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

Settings::Settings(std::shared_ptr<const Json> values, std::string origin, bool is_strict)
    : values_(std::move(values)), origin_(std::move(origin)), is_strict_(is_strict) {}

Settings::Settings() : values_(unowned(empty_object())) {}

Settings::Settings(Json values, std::string origin)
    : values_(std::make_shared<Json>(std::move(values))), origin_(std::move(origin)) {
  require_object();
}

Settings Settings::strict(Json document, std::string origin) {
  return {std::make_shared<Json>(std::move(document)), std::move(origin), /*is_strict=*/true};
}

Settings Settings::strict_view(const Json& document, std::string origin) {
  return {unowned(document), std::move(origin), /*is_strict=*/true};
}

Settings Settings::inner(const Json& value, std::string origin) const {
  return {std::shared_ptr<const Json>(values_, &value), std::move(origin), is_strict_};
}

Settings Settings::member(std::string_view key, const Json& value) const {
  Settings result = inner(value, fmt::format("{}: {}", origin_, key));
  result.key_start_ = result.origin_.size() - key.size();
  return result;
}

Json Settings::plain(const Json& written) const { return is_strict_ ? written : plain_value(written); }

std::optional<int64_t> Settings::integer_in(const Json& written, int64_t least, int64_t most) const {
  const Json value = plain(written);
  if (is_strict_ ? !value.is_number_integer() : !value.is_number()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::floor(real) || std::abs(real) >= 0x1p63) return std::nullopt;
  const auto whole = value.get<int64_t>();
  return whole >= least && whole <= most ? std::optional(whole) : std::nullopt;
}

void Settings::require_object() const {
  if (!values_->is_object()) throw InputError("{} must hold keys and values, not {}", origin_, quote(*values_));
}

bool Settings::flag() const {
  const Json value = plain(*values_);
  if (value.is_boolean()) return value.get<bool>();
  const std::optional<int64_t> digit = integer_in(value, 0, 1);
  if (is_strict_ || !digit) refuse("it must be true or false");
  return digit == 1;
}

double Settings::number() const {
  const Json value = plain(*values_);
  if (!value.is_number()) refuse("it must be a number");
  return value.get<double>();
}

int64_t Settings::whole_number(int64_t least, int64_t most) const {
  const std::optional<int64_t> whole = integer_in(*values_, least, most);
  if (!whole) refuse("it must be a whole number " + range_text(least, most));
  return whole.value();
}

const std::string& Settings::text() const {
  if (!values_->is_string()) refuse("it must be text");
  return values_->get_ref<const std::string&>();
}

std::vector<Settings> Settings::items() const {
  if (!values_->is_array()) refuse("it must be a list");
  std::vector<Settings> result;
  result.reserve(values_->size());
  for (const Json& item : *values_) result.push_back(inner(item, fmt::format("{}[{}]", origin_, result.size())));
  return result;
}

std::vector<std::pair<std::string_view, Settings>> Settings::members() const {
  require_object();
  std::vector<std::pair<std::string_view, Settings>> result;
  result.reserve(values_->size());
  for (const auto& [key, value] : values_->get_ref<const Json::object_t&>()) {
    result.emplace_back(key, member(key, value));
  }
  return result;
}

Settings Settings::operator[](std::string_view key) const {
  static const Json kAbsent;
  const Json* found = find(key);
  return member(key, found != nullptr ? *found : kAbsent);
}

const Json* Settings::find(std::string_view key) const {
  if (is_null()) return nullptr;
  require_object();
  const auto found = values_->find(std::string(key));
  return found == values_->end() || found->is_null() ? nullptr : &*found;
}

template <>
std::optional<bool> Settings::get(std::string_view key) const {
  return has(key) ? std::optional((*this)[key].flag()) : std::nullopt;
}

template <>
std::optional<double> Settings::get(std::string_view key) const {
  return has(key) ? std::optional((*this)[key].number()) : std::nullopt;
}

template <>
std::optional<std::string> Settings::get(std::string_view key) const {
  return has(key) ? std::optional((*this)[key].text()) : std::nullopt;
}

std::optional<int64_t> Settings::integer(std::string_view key, int64_t least, int64_t most) const {
  return has(key) ? std::optional((*this)[key].whole_number(least, most)) : std::nullopt;
}

std::optional<std::vector<int64_t>> Settings::integers(std::string_view key, int64_t least, int64_t most) const {
  if (!has(key)) return std::nullopt;
  const Json value = plain(*find(key));
  std::vector<int64_t> numbers;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    const std::optional<int64_t> number = integer_in(item, least, most);
    if (!number)
      refuse(key, fmt::format("it must hold whole numbers {}, unlike {}", range_text(least, most), quote(item)));
    numbers.push_back(*number);
  }
  return numbers;
}

Settings Settings::section(std::string_view key) const {
  Settings result = member(key, has(key) ? *find(key) : empty_object());
  result.require_object();
  return result;
}

void Settings::refuse(std::string_view expectation) const {
  const bool is_secret = key_start_ && names_secret(origin_.substr(*key_start_));
  const std::string value = is_null() ? "missing" : is_secret ? "***" : quote(*values_);
  throw InputError("{} is {}, but {}", origin_, value, expectation);
}

void Settings::refuse(std::string_view key, std::string_view expectation) const { (*this)[key].refuse(expectation); }

void Settings::refuse_unsupported(std::string_view supported) const {
  refuse(fmt::format("that is not supported (supported: {})", supported));
}

void Settings::require_known(const std::vector<std::string_view>& known, const PlaceOfKey& place_of) const {
  for (const auto& item : values_->items()) {
    const std::string& key = item.key();
    if (std::ranges::count(known, key) > 0) continue;
    // What follows is a value that has run into its key, and may be a secret.
    const std::string name = key.substr(0, key.find_first_of(" \t:=", 1));
    const std::string place = place_of ? place_of(name) : "";
    throw InputError("{}: unknown key {}{}{}", origin_, quote(name == key ? name : name + key[name.size()] + "..."),
                     place.empty() ? "" : "; it belongs " + place, suggest(name, known));
  }
}

void Settings::refuse_missing(std::string_view key) const {
  throw InputError("{}: {} is missing, and is required", origin_, key);
}

}  // namespace partita
