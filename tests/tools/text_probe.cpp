// Lets the parity tests call the text layer: text_probe [tokenizer folder], one JSON request and reply to a line.

#include <iostream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "text/porter_stemmer.h"
#include "text/rouge.h"
#include "text/sentences.h"
#include "text/tokenizer.h"

namespace partita {
namespace {

using nlohmann::json;

json answer(const json& request, const std::optional<Tokenizer>& tokenizer) {
  const auto text = [&request](const char* key) -> const std::string& {
    return request.at(key).get_ref<const std::string&>();
  };
  if (request.contains("stem")) return porter_stem(text("stem"));
  if (request.contains("sentences")) return split_sentences(text("sentences"));
  if (request.contains("reference")) {
    const RougeScores scores = rouge(text("reference"), text("prediction"));
    return {{"rouge1", scores.rouge1},
            {"rouge2", scores.rouge2},
            {"rougeL", scores.rougeL},
            {"rougeLsum", scores.rougeLsum}};
  }
  if (!tokenizer) throw InputError("this request needs a tokenizer folder as the argument");
  if (request.contains("decode")) return tokenizer->decode(request["decode"].get<std::vector<int32_t>>());
  std::optional<int64_t> max_length;
  if (request.contains("max_length")) max_length = request["max_length"].get<int64_t>();
  const Tokenizer::Encoding encoding = tokenizer->encode(text("encode"), max_length);
  return {{"ids", encoding.ids}, {"truncated", encoding.truncated}};
}

}  // namespace
}  // namespace partita

int main(int argc, char** argv) {
  try {
    std::ios::sync_with_stdio(false);
    std::cin.tie(nullptr);
    std::optional<partita::Tokenizer> tokenizer;
    if (argc > 1) tokenizer = partita::Tokenizer::load(argv[1]);
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << partita::answer(nlohmann::json::parse(line), tokenizer).dump() << '\n';
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return dynamic_cast<const partita::InputError*>(&error) != nullptr ? 2 : 1;
  }
}
