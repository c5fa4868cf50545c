#include "text/tokenizer/tokenizer_json.h"

#include <array>
#include <charconv>
#include <cmath>

#include "io/files.h"
#include "text/unicode.h"

namespace partita {
namespace {

// tokenizers rounds a decimal's digits to a double and then scales it by a power of ten. That leaves a quarter of T5's
// scores one unit off in the last place, and those units decide between two orders of the same pieces.
double reparse(double value) {
  std::array<char, 32> text{};
  std::to_chars(text.data(), text.data() + text.size() - 1, std::abs(value), std::chars_format::scientific);
  uint64_t digits = 0;
  int exponent = 1;
  const char* symbol = text.data();
  for (; *symbol != 'e'; ++symbol) {
    if (*symbol == '.') continue;
    digits = digits * 10 + (*symbol - '0');
    --exponent;
  }
  exponent += std::atoi(symbol + 1);
  if (exponent >= 0) return value;
  return std::copysign(static_cast<double>(digits) / std::pow(10.0, -exponent), value);
}

}  // namespace

Json read_tokenizer_json(const std::filesystem::path& path) { return parse_json(read_text_file(path), path.string()); }

Settings read_optional_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return Settings::strict(std::filesystem::exists(path, ignored) ? read_tokenizer_json(path) : Json(), path.string());
}

int32_t read_index(const Settings& value) {
  return static_cast<int32_t>(value.whole_number(0, std::numeric_limits<int32_t>::max()));
}

const std::string& read_character(const Settings& value) {
  const std::string& text = value.text();
  if (text.empty() || first_character(text) != text) value.refuse("it must be one character");
  return text;
}

std::string read_bytes(const Settings& value) {
  if (const Json& raw = value.values(); raw.is_binary()) return {raw.get_binary().begin(), raw.get_binary().end()};
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string_view base64 = value.text();
  std::string bytes;
  uint32_t bits = 0;
  int pending = 0;
  for (const char symbol : base64.substr(0, base64.find_last_not_of('=') + 1)) {
    const size_t digit = kDigits.find(symbol);
    if (digit == std::string_view::npos) value.refuse("it must be base64");
    bits = bits << 6 | digit;
    pending += 6;
    if (pending < 8) continue;
    pending -= 8;
    bytes += static_cast<char>(bits >> pending);
  }
  return bytes;
}

Json reserved_object() {
  constexpr size_t kMostKeys = 16;
  Json object = Json::object();
  object.get_ref<Json::object_t&>().reserve(kMostKeys);
  return object;
}

// The class has tokenizers parse the file, and then a copy of what it parsed.
void round_scores(Json& stages) {
  const auto vocabulary = "/model/vocab"_json_pointer;
  if (!stages.contains(vocabulary) || !stages[vocabulary].is_array()) return;
  for (Json& entry : stages[vocabulary]) {
    if (entry.is_array() && entry.size() == 2 && entry[1].is_number_float()) entry[1] = reparse(reparse(entry[1]));
  }
}

}  // namespace partita
