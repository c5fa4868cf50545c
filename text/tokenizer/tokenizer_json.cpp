#include "text/tokenizer/tokenizer_json.h"

#include <array>
#include <charconv>
#include <cmath>

#include "io/files.h"
#include "io/json_builder.h"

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

nlohmann::json read_tokenizer_json(const std::filesystem::path& path) {
  return JsonBuilder<nlohmann::json>::parse(read_text_file(path), path.string(), {});
}

OptionalFile::OptionalFile(const std::filesystem::path& path) : name_(path.string()) {
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored)) document_ = read_tokenizer_json(path);
}

// The class has tokenizers parse the file, and then a copy of what it parsed.
void round_scores(nlohmann::json& stages) {
  const auto vocabulary = "/model/vocab"_json_pointer;
  if (!stages.contains(vocabulary) || !stages[vocabulary].is_array()) return;
  for (nlohmann::json& entry : stages[vocabulary]) {
    if (entry.is_array() && entry.size() == 2 && entry[1].is_number_float()) entry[1] = reparse(reparse(entry[1]));
  }
}

}  // namespace partita
