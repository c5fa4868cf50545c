#include "text/tokenizer_json.h"

#include <array>
#include <charconv>
#include <cmath>

#include "core/error.h"
#include "io/files.h"
#include "io/json.h"

namespace partita {
namespace {

// tokenizers rounds a decimal's digits to a double and then scales it by a power of ten. That leaves a quarter of T5's
// scores one unit off in the last place, and those units decide between two orders of the same pieces.
double round_twice(double value) {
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

nlohmann::json read_tokenizer_json(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  const auto visit = [&path](int depth, nlohmann::json::parse_event_t, nlohmann::json& value) {
    if (depth > kMaxNesting) throw InputError("{}: values nest more than {} deep", path.string(), kMaxNesting);
    if (value.is_number_float()) value = round_twice(value.get<double>());
    return true;
  };
  nlohmann::json document = nlohmann::json::parse(text, visit, /*allow_exceptions=*/false, /*ignore_comments=*/true);
  // parse_json() is too slow for vocabularies, but throws with the place and the cause.
  if (document.is_discarded()) parse_json(text, path.string());
  return document;
}

nlohmann::json read_optional_tokenizer_json(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? read_tokenizer_json(path) : nlohmann::json();
}

}  // namespace partita
