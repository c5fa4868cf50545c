// Lets the parity tests call the text layer: text_probe [tokenizer folder], one JSON request and reply to a line.

#include <iostream>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "text/metrics/bleu.h"
#include "text/metrics/porter_stemmer.h"
#include "text/metrics/rouge.h"
#include "text/metrics/sentences.h"
#include "text/tokenizer/tokenizer.h"

namespace partita {
namespace {

using nlohmann::json;

json to_json(const RougeScores& scores) {
  return {
      {"rouge1", scores.rouge1}, {"rouge2", scores.rouge2}, {"rougeL", scores.rougeL}, {"rougeLsum", scores.rougeLsum}};
}

// In hexadecimal, since a token may hold part of a character.
json token_bytes(const Tokenizer& tokenizer, const std::vector<int32_t>& ids) {
  json result = json::array();
  for (const int32_t id : ids) {
    std::string digits;
    for (const char byte : tokenizer.token_bytes(id)) digits += fmt::format("{:02x}", static_cast<uint8_t>(byte));
    result.push_back(digits);
  }
  return result;
}

json describe(const Tokenizer& tokenizer) {
  const std::optional<int32_t> end_token = tokenizer.end_token();
  return {{"size", tokenizer.size()},
          {"leading_specials", tokenizer.leading_specials()},
          {"end_token", end_token ? json(*end_token) : json()}};
}

// A language that the request leaves out is the folder's own.
TextRole role_in(const json& request, const Tokenizer& tokenizer) {
  const LanguageCodes& codes = tokenizer.languages();
  TextRole role{.is_target = request.value("target", request.contains("decode"))};
  const std::string name = request.value("language", (role.is_target ? codes.target : codes.source).value_or(""));
  if (const auto code = codes.find(name)) role.language = tokenizer.find(codes.tokens.at(*code));
  return role;
}

json answer(const json& request, const std::optional<Tokenizer>& tokenizer) {
  const auto text = [&request](const char* key) -> const std::string& {
    return request.at(key).get_ref<const std::string&>();
  };
  if (request.contains("stem")) return porter_stem(text("stem"));
  if (request.contains("sentences")) return split_sentences(text("sentences"));
  if (request.contains("predictions")) {
    const std::string name = request.value("tokenizer", "13a");
    const auto kind = name == "zh" ? BleuTokenizer::kZh : name == "char" ? BleuTokenizer::kChar : BleuTokenizer::k13a;
    return corpus_bleu(request["predictions"], request.at("references"), kind);
  }
  if (request.contains("reference")) return to_json(rouge(text("reference"), text("prediction")));
  if (request.contains("references")) {
    return to_json(rouge(request["references"].get<std::vector<std::string>>(), text("prediction")));
  }
  if (!tokenizer) throw InputError("this request needs a tokenizer folder as the argument");
  if (request.contains("describe")) return describe(*tokenizer);
  if (request.contains("token_bytes")) return token_bytes(*tokenizer, request["token_bytes"]);
  const TextRole role = role_in(request, *tokenizer);
  if (request.contains("encode_plain")) return tokenizer->encode_plain(text("encode_plain"), role);
  if (request.contains("decode")) return tokenizer->decode(request["decode"].get<std::vector<int32_t>>(), role);
  std::optional<int64_t> max_length;
  if (request.contains("max_length")) max_length = request["max_length"].get<int64_t>();
  const Tokenizer::Encoding encoding = tokenizer->encode(text("encode"), max_length, role);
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
