#include "text/byte_level_conversion.h"

#include <sstream>

#include "core/error.h"
#include "io/files.h"
#include "text/tokenizer_json.h"

namespace partita {
namespace {

using nlohmann::json;

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

json read_merges(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  json merges = json::array();
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("#version")) merges.push_back(line);
  }
  return merges;
}

}  // namespace

json convert_byte_level_files(const std::filesystem::path& vocabulary, const std::filesystem::path& merges,
                              const Field& config, TokenizerClass kind) {
  json stages = {{"model", {{"type", "BPE"}}}, {"decoder", {{"type", "ByteLevel"}}}};
  stages["model"]["vocab"] = read_tokenizer_json(vocabulary);
  stages["model"]["merges"] = read_merges(merges);

  const bool is_qwen2 = kind == TokenizerClass::kQwen2;
  const json byte_level = {
      {"type", "ByteLevel"}, {"add_prefix_space", config["add_prefix_space"].flag_or(false)}, {"use_regex", !is_qwen2}};
  stages["pre_tokenizer"] = byte_level;
  if (is_qwen2) {
    const json split = {{"type", "Split"}, {"pattern", {{"Regex", kQwen2Words}}}};
    stages["normalizer"] = {{"type", "NFC"}};
    stages["pre_tokenizer"] = {{"type", "Sequence"}, {"pretokenizers", json::array({split, byte_level})}};
  }
  return stages;
}

}  // namespace partita
