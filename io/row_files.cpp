#include "io/row_files.h"

#include <strings.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "core/error.h"
#include "core/progress.h"
#include "io/files.h"
#include "io/pipes.h"

namespace partita {
namespace {

class HeldText final : public std::streambuf {
 public:
  explicit HeldText(std::shared_ptr<const std::string> text) : text_(std::move(text)) {
    char* start = const_cast<char*>(text_->data());  // never written through
    setg(start, start, start + text_->size());
  }

 private:
  std::shared_ptr<const std::string> text_;
};

}  // namespace

RowFile::RowFile(const std::filesystem::path& path) : name_(path.string()) {
  if (is_pipe(path)) {
    text_ = read_pipe(path, kAnySize);
  } else {
    require_real_file(path);
  }
}

RowFile::RowFile(std::string name, std::string text, std::string_view unit)
    : name_(std::move(name)), text_(std::make_shared<std::string>(std::move(text))), unit_(unit) {}

bool RowFile::has_extension(std::initializer_list<const char*> extensions) const {
  const std::string own = std::filesystem::path(name_).extension();
  return std::ranges::any_of(extensions, [&](const char* each) { return strcasecmp(own.c_str(), each) == 0; });
}

std::string RowFile::origin(int64_t line) const { return fmt::format("{}, {} {}", name_, unit_, line); }

TextStream RowFile::open() const {
  if (text_) return {std::make_unique<HeldText>(text_), name_};
  count_file_read();
  auto file = std::make_unique<std::filebuf>();
  if (file->open(name_, std::ios::in | std::ios::binary) == nullptr) {
    throw InputError("cannot read {}: {}", name_, std::strerror(errno));
  }
  return {std::move(file), name_};
}

void RowCounter::add(const Settings& row) {
  const Json& values = row.values();
  if (std::all_of(values.begin(), values.end(), [](const Json& value) { return value.is_null(); })) return add_empty();
  empty_rows_ += std::exchange(trailing_, 0);
  --room_;
  visit_(row);
  note_progress();
}

int64_t for_each_text_line(const RowFile& file, int64_t max_rows, bool verbatim, const RowVisitor& visit) {
  TextStream stream = file.open();
  RowCounter rows(max_rows, visit);
  for (std::string line; rows.wants_more(); line.clear()) {
    const int64_t number = stream.line();
    if (!stream.append_line(line, number)) break;
    if (!verbatim && line.ends_with('\n')) line.pop_back();
    if (!verbatim && line.find_first_not_of(" \t") == std::string::npos) {
      rows.add_empty();
    } else {
      rows.add({{{"text", line}}, file.origin(number)});
    }
  }
  return rows.empty_rows();
}

}  // namespace partita
