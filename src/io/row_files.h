#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "io/settings.h"

// Files with a row to a line. A row's origin is "<file>, line <n>".
namespace partita {

using RowVisitor = std::function<void(const Settings&)>;

struct RowFile {
  explicit RowFile(const std::filesystem::path& path);
  RowFile(std::string name, std::string text, std::string_view unit);

  std::string name;
  std::string text;
  std::string_view unit = "line";  // what origins count
};

// Whether the file is named *.txt.
bool is_plain_text(const std::filesystem::path& path);

// Visits the first `max_rows` objects of a JSON Lines file, passing over blank lines.
void for_each_json_line(const RowFile& file, int64_t max_rows, const RowVisitor& visit);

// The same for plain text, each line being the column "text". With `verbatim`, blank lines and line breaks are kept.
void for_each_text_line(const RowFile& file, int64_t max_rows, bool verbatim, const RowVisitor& visit);

}  // namespace partita
