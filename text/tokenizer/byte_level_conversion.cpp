#include "text/tokenizer/byte_level_conversion.h"

#include <sstream>

#include "io/files.h"
#include "text/tokenizer/tokenizer_json.h"

namespace partita {
namespace {

Json read_merges(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  Json merges = Json::array();
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("#version")) merges.push_back(line);
  }
  return merges;
}

}  // namespace

Json convert_byte_level_files(const std::filesystem::path& vocabulary, const std::filesystem::path& merges) {
  Json stages = reserved_object();
  stages["model"] = reserved_object();
  stages["model"]["vocab"] = read_tokenizer_json(vocabulary);
  stages["model"]["merges"] = read_merges(merges);
  return stages;
}

}  // namespace partita
