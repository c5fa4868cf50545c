#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

// A view of one value in a tokenizer's files. A value of the wrong type is an InputError naming the file and the key.
class Field {
 public:
  // `document` must outlive this field and all fields taken from it.
  Field(const nlohmann::json& document, std::string file) : value_(&document), file_(std::move(file)) {}

  // A key that is absent reads as null, as does any key of null.
  Field operator[](const std::string& key) const;
  std::vector<Field> items() const;
  std::vector<std::string> keys() const;

  const nlohmann::json& json() const { return *value_; }
  bool is_null() const { return value_->is_null(); }

  const std::string& text() const;
  std::string text_or(const std::string& fallback) const { return is_null() ? fallback : text(); }
  const std::string& character() const;
  bool flag_or(bool fallback) const;
  int32_t index() const;      // 0 .. 2^31 - 1
  std::string bytes() const;  // base64 text, or a binary value

  // "<file>: <key> <complaint>"
  [[noreturn]] void refuse(std::string_view complaint) const;
  [[noreturn]] void refuse_value(std::string_view expected) const;
  [[noreturn]] void refuse_unsupported(std::string_view supported) const;

 private:
  Field child(const nlohmann::json& value, std::string key) const;
  std::string describe() const;

  const nlohmann::json* value_;
  std::string file_;
  std::string key_;
};

}  // namespace partita
