#include "io/files.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "core/error.h"
#include "core/progress.h"
#include "io/pipes.h"
#include "io/utf8.h"

namespace partita {
namespace {

std::atomic<int64_t> files_opened{0};
thread_local Checksum* witness = nullptr;

// The most that one system call moves, so that a slow disk shows its progress.
constexpr int64_t kStretchBytes = int64_t{1} << 22;

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

[[noreturn]] void fail_to_write(const std::filesystem::path& path, int cause) {
  throw Error("cannot write {}: {}", path.string(), std::strerror(cause));
}

[[noreturn]] void fail_to_read(const std::filesystem::path& path, std::string_view cause) {
  throw InputError("cannot read {}: {}", path.string(), cause);
}

std::string partial_of(const std::filesystem::path& path) { return path.string() + ".partial"; }

void write_partial(const std::filesystem::path& path, std::string_view content) {
  const File file(std::fopen(partial_of(path).c_str(), "wb"));
  if (!file || std::fwrite(content.data(), 1, content.size(), file.get()) != content.size() ||
      std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) {
    fail_to_write(path, errno);
  }
  note_progress();
}

}  // namespace

void FileLimit::require_room(const std::filesystem::path& path, uint64_t bytes) const {
  if (bytes <= static_cast<uint64_t>(mebibytes) << 20) return;
  throw InputError("{} is larger than {} MiB, the limit for such a file", path.string(), mebibytes);
}

int64_t files_read() { return files_opened; }

void count_file_read() { ++files_opened; }

FileWitness::FileWitness(Checksum& sum) { witness = &sum; }

FileWitness::~FileWitness() { witness = nullptr; }

std::optional<std::filesystem::path> cache_folder() {
  if (const char* chosen = std::getenv("PARTITA_CACHE")) return chosen;
  if (const char* caches = std::getenv("XDG_CACHE_HOME")) return std::filesystem::path(caches) / "partita";
  if (const char* home = std::getenv("HOME")) return std::filesystem::path(home) / ".cache/partita";
  return std::nullopt;
}

std::vector<std::string> expand_pattern(const std::string& pattern) {
  std::error_code ignored;
  glob_t found{};
  std::vector<std::string> paths{pattern};
  if (!std::filesystem::exists(pattern, ignored) && glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) == 0)
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::ranges::sort(paths);  // by bytes, whatever a host's locale
  return paths;
}

void require_real_file(const std::filesystem::path& path) {
  constexpr std::string_view kPointer = "version https://git-lfs";
  std::error_code failure;
  const std::filesystem::file_status status = std::filesystem::status(path, failure);
  if (failure) fail_to_read(path, failure.message());
  if (!is_regular_file(status)) fail_to_read(path, is_directory(status) ? "it is a folder" : "it is no ordinary file");
  std::string start(kPointer.size(), '\0');
  const File file(std::fopen(path.c_str(), "rb"));
  if (!file) fail_to_read(path, std::strerror(errno));
  if (std::fread(start.data(), 1, start.size(), file.get()) == start.size() && start == kPointer) {
    throw InputError("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", path.string());
  }
}

std::string read_file(const std::filesystem::path& path, const FileLimit& limit) {
  count_file_read();
  if (limit.may_be_pipe && is_pipe(path)) return *read_pipe(path, limit);
  require_real_file(path);
  limit.require_room(path, file_size(path));
  const File file(std::fopen(path.c_str(), "rb"));
  std::string content;
  std::array<char, 1 << 16> block{};
  while (file) {
    const size_t count = std::fread(block.data(), 1, block.size(), file.get());
    if (count == 0) break;
    limit.require_room(path, content.append(block.data(), count).size());
    note_progress();
  }
  if (!file || std::ferror(file.get()) != 0) fail_to_read(path, std::strerror(errno));
  if (witness != nullptr) {
    witness->add(path.filename().string());
    witness->add(content);
  }
  return content;
}

std::string read_text_file(const std::filesystem::path& path, const FileLimit& limit) {
  std::string text = read_file(path, limit);
  size_t kept = 0;
  for (size_t at = text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; at < text.size(); ++at) {
    if (text[at] != '\r' || text[at + 1] != '\n') text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
  require_utf8(text, path.string());
  return text;
}

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  write_files_together(path.parent_path(), {{path.filename(), std::string(content)}});
}

void write_files_together(const std::filesystem::path& folder, const FileContents& files) {
  try {
    for (const auto& [name, content] : files) write_partial(folder / name, content);
    if (files.size() > 1) unlink((folder / files.back().first).c_str());
    for (const auto& file : files) {
      const std::filesystem::path path = folder / file.first;
      if (std::rename(partial_of(path).c_str(), path.c_str()) != 0) fail_to_write(path, errno);
    }
  } catch (const Error&) {
    for (const auto& file : files) unlink(partial_of(folder / file.first).c_str());
    throw;
  }
}

InputFile::InputFile(std::filesystem::path path) : path_(std::move(path)) {
  count_file_read();
  require_real_file(path_);
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor_ < 0) fail_to_read(path_, std::strerror(errno));
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::read(int64_t offset, void* target, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(target) + done, std::min(bytes - done, kStretchBytes), offset + done);
    if (count > 0) {
      done += count;
      note_progress();
    } else if (count == 0 || errno != EINTR) {
      fail_to_read(path_, count == 0 ? "it ends early" : std::strerror(errno));
    }
  }
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  count_file_read();
  const File file(std::fopen(path.c_str(), "rb"));
  const int64_t size = file ? lseek(fileno(file.get()), 0, SEEK_END) : -1;
  void* start = size > 0 ? mmap(nullptr, size, PROT_READ, MAP_SHARED, fileno(file.get()), 0) : nullptr;
  if (size < 0 || start == MAP_FAILED) fail_to_read(path, std::strerror(errno));  // NOLINT(*-int-to-ptr)
  bytes = {static_cast<const char*>(start), static_cast<size_t>(size)};
  mapping = {start, [size](void* mapped) { munmap(mapped, size); }};
}

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to_write(path_, errno);
}

OutputFile::~OutputFile() { close(descriptor_); }

void OutputFile::write(int64_t offset, const void* source, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pwrite(descriptor_, static_cast<const char*>(source) + done,
                                 std::min(bytes - done, kStretchBytes), offset + done);
    if (count >= 0) {
      done += count;
      note_progress();
    } else if (errno != EINTR) {
      fail_to_write(path_, errno);
    }
  }
}

void OutputFile::sync() const {
  if (fsync(descriptor_) != 0) fail_to_write(path_, errno);
  note_progress();
}

void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) fail_to_write(folder, errno);
  const int cause = fsync(descriptor) == 0 ? 0 : errno;
  close(descriptor);
  // Some network file systems have nothing to sync, and say so with EINVAL.
  if (cause != 0 && cause != EINVAL) fail_to_write(folder, cause);
  note_progress();
}

}  // namespace partita
