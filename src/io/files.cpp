#include "io/files.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "core/error.h"

namespace partita {
namespace {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

}  // namespace

std::string read_file(const std::filesystem::path& path) {
  const File file(std::fopen(path.c_str(), "rb"));
  std::string content;
  std::array<char, 1 << 16> block{};
  while (file) {
    const size_t count = std::fread(block.data(), 1, block.size(), file.get());
    if (count == 0) break;
    content.append(block.data(), count);
  }
  if (!file || std::ferror(file.get()) != 0) {
    throw InputError("cannot read {}: {}", path.string(), std::strerror(errno));
  }
  return content;
}

std::string read_text_file(const std::filesystem::path& path) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string text = read_file(path);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  return text;
}

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  const std::string partial = path.string() + ".partial";
  const File file(std::fopen(partial.c_str(), "wb"));
  if (file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size() &&
      std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0 &&
      std::rename(partial.c_str(), path.c_str()) == 0) {
    return;
  }
  const int cause = errno;
  if (file) std::remove(partial.c_str());
  throw Error("cannot write {}: {}", path.string(), std::strerror(cause));
}

}  // namespace partita
