#include "io/files.h"

#include <fcntl.h>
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

[[noreturn]] void fail_to_write(const std::filesystem::path& path, int cause) {
  throw Error("cannot write {}: {}", path.string(), std::strerror(cause));
}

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
  fail_to_write(path, cause);
}

InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) throw InputError("cannot read {}: {}", path_.string(), std::strerror(errno));
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(int64_t offset, void* target, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(target) + done, bytes - done, offset + done);
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      throw InputError("cannot read {}: {}", path_.string(), count == 0 ? "it ends early" : std::strerror(errno));
    }
  }
}

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to_write(path_, errno);
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::write(int64_t offset, const void* source, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pwrite(descriptor_, static_cast<const char*>(source) + done, bytes - done, offset + done);
    if (count >= 0) {
      done += count;
    } else if (errno != EINTR) {
      fail_to_write(path_, errno);
    }
  }
}

void OutputFile::sync() const {
  if (fsync(descriptor_) != 0) fail_to_write(path_, errno);
}

void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) fail_to_write(folder, errno);
  const int cause = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  // Some network file systems have nothing to sync, and say so with EINVAL.
  if (cause != 0 && cause != EINVAL) fail_to_write(folder, cause);
}

}  // namespace partita
