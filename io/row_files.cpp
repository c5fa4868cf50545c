#include "io/row_files.h"

#include <strings.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include "core/error.h"
#include "core/progress.h"
#include "io/decompression.h"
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

bool ends_in(const std::filesystem::path& name, std::initializer_list<const char*> extensions) {
  const std::string own = name.extension();
  return std::ranges::any_of(extensions, [&](const char* each) { return strcasecmp(own.c_str(), each) == 0; });
}

bool is_gzip(const std::filesystem::path& name) { return ends_in(name, {".gz", ".gzip"}); }

bool is_zstd(const std::filesystem::path& name) { return ends_in(name, {".zst", ".zstd"}); }

std::unique_ptr<std::streambuf> open_bytes(const std::string& name) {
  count_file_read();
  auto file = std::make_unique<std::filebuf>();
  if (file->open(name, std::ios::in | std::ios::binary) == nullptr)
    throw InputError("cannot read {}: {}", name, std::strerror(errno));
  return file;
}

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
  const std::filesystem::path name = name_;
  return ends_in(is_gzip(name) || is_zstd(name) ? name.stem() : name, extensions);
}

std::string RowFile::origin(int64_t line) const { return fmt::format("{}, {} {}", name_, unit_, line); }

TextStream RowFile::open() const {
  std::unique_ptr<std::streambuf> bytes = text_ ? std::make_unique<HeldText>(text_) : open_bytes(name_);
  if (is_gzip(name_)) bytes = unpack_gzip(std::move(bytes), name_);
  if (is_zstd(name_)) bytes = unpack_zstd(std::move(bytes), name_);
  return {std::move(bytes), name_};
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
