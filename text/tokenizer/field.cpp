#include "text/tokenizer/field.h"

#include <limits>

#include "core/error.h"
#include "io/json.h"
#include "text/unicode.h"

namespace partita {

Field Field::operator[](const std::string& key) const {
  static const nlohmann::json kAbsent;
  if (!is_null() && !value_->is_object()) refuse_value("an object");
  const auto found = value_->find(key);
  return child(found == value_->end() ? kAbsent : *found, key_.empty() ? key : key_ + "." + key);
}

std::vector<Field> Field::items() const {
  if (!value_->is_array()) refuse_value("a list");
  std::vector<Field> items;
  items.reserve(value_->size());
  for (const auto& item : *value_) items.push_back(child(item, fmt::format("{}[{}]", key_, items.size())));
  return items;
}

std::vector<std::string> Field::keys() const {
  if (!value_->is_object()) refuse_value("an object");
  std::vector<std::string> keys;
  for (const auto& entry : value_->items()) keys.push_back(entry.key());
  return keys;
}

const std::string& Field::text() const {
  if (!value_->is_string()) refuse_value("a string");
  return value_->get_ref<const std::string&>();
}

const std::string& Field::character() const {
  if (text().empty() || first_character(text()) != text()) refuse_value("one character");
  return text();
}

bool Field::flag_or(bool fallback) const {
  if (is_null()) return fallback;
  if (!value_->is_boolean()) refuse_value("true or false");
  return value_->get<bool>();
}

int32_t Field::index() const {
  constexpr uint64_t kLargest = std::numeric_limits<int32_t>::max();
  // A negative number wraps past the limit.
  if (!value_->is_number_integer() || value_->get<uint64_t>() > kLargest) refuse_value("a whole number below 2^31");
  return value_->get<int32_t>();
}

std::string Field::bytes() const {
  if (value_->is_binary()) return {value_->get_binary().begin(), value_->get_binary().end()};
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string_view base64 = text();
  std::string bytes;
  uint32_t bits = 0;
  int pending = 0;
  for (const char symbol : base64.substr(0, base64.find_last_not_of('=') + 1)) {
    const size_t digit = kDigits.find(symbol);
    if (digit == std::string_view::npos) refuse_value("base64");
    bits = bits << 6 | digit;
    pending += 6;
    if (pending < 8) continue;
    pending -= 8;
    bytes += static_cast<char>(bits >> pending);
  }
  return bytes;
}

void Field::refuse(std::string_view complaint) const {
  throw InputError("{}: {} {}", file_, key_.empty() ? "the content" : key_, complaint);
}

void Field::refuse_value(std::string_view expected) const {
  refuse(fmt::format("must be {}, but is {}", expected, describe()));
}

void Field::refuse_unsupported(std::string_view supported) const {
  refuse(fmt::format("is {}, which is not supported (supported: {})", describe(), supported));
}

Field Field::child(const nlohmann::json& value, std::string key) const {
  Field field(value, file_);
  field.key_ = std::move(key);
  return field;
}

std::string Field::describe() const {
  if (is_null()) return "missing";
  if (value_->is_object()) return "an object";
  return value_->is_array() ? "a list" : quote(Json(*value_));
}

}  // namespace partita
