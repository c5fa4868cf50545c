#include "text/tokenizer/byte_level_conversion.h"

#include <sstream>

#include "io/files.h"
#include "text/tokenizer/tokenizer_json.h"

namespace partita {
namespace {

using nlohmann::json;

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

json convert_byte_level_files(const std::filesystem::path& vocabulary, const std::filesystem::path& merges) {
  json stages;
  stages["model"]["vocab"] = read_tokenizer_json(vocabulary);
  stages["model"]["merges"] = read_merges(merges);
  return stages;
}

}  // namespace partita
