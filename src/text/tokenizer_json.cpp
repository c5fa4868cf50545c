#include "text/tokenizer_json.h"

#include <array>
#include <charconv>
#include <cmath>

#include "io/files.h"
#include "io/json_builder.h"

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
  return JsonBuilder<nlohmann::json>::parse(read_text_file(path), path.string(), {.adjust = round_twice});
}

nlohmann::json read_optional_tokenizer_json(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? read_tokenizer_json(path) : nlohmann::json();
}

}  // namespace partita
