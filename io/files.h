#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "io/checksum.h"

namespace partita {

// The largest file of some kind that is read whole, and whether it may be a pipe.
struct FileLimit {
  int64_t mebibytes = 0;
  bool may_be_pipe = false;  // one in a model's folder would block for ever

  // Throws InputError if a file of `bytes` is too large.
  void require_room(const std::filesystem::path& path, uint64_t bytes) const;
};
constexpr FileLimit kUserSettings{16, /*may_be_pipe=*/true};
constexpr FileLimit kModelFile{256};
constexpr FileLimit kAnySize{int64_t{1} << 40, /*may_be_pipe=*/true};

// How many files this process has opened to read. Whatever opens one calls count_file_read.
int64_t files_read();
void count_file_read();

// While one lives, `sum` takes in every file that this thread reads whole.
class FileWitness {
 public:
  explicit FileWitness(Checksum& sum);
  ~FileWitness();
  FileWitness(const FileWitness&) = delete;
  FileWitness& operator=(const FileWitness&) = delete;
};

// Where Partita keeps what it can make again. None if no variable names a place.
std::optional<std::filesystem::path> cache_folder();

// The paths that a shell's pattern matches, in order. A path that exists, or matches nothing, stands for itself.
std::vector<std::string> expand_pattern(const std::string& pattern);

// A file's bytes. Throws InputError naming the path and the cause.
std::string read_file(const std::filesystem::path& path, const FileLimit& limit = kModelFile);

// The same for UTF-8, without a byte-order mark, and with \n for every kind of line end.
std::string read_text_file(const std::filesystem::path& path, const FileLimit& limit = kModelFile);

// Throws InputError unless `path` is an ordinary file that holds what it stands for, and not a pointer to that.
void require_real_file(const std::filesystem::path& path);

// Replaces a file, so that readers see the old content or the new, never a part.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

// The same for files by name, of which none is replaced unless all could be written. The last is absent while the
// others change, so it marks a set that belongs together.
using FileContents = std::vector<std::pair<std::string, std::string>>;
void write_files_together(const std::filesystem::path& folder, const FileContents& files);

// A file that any threads read in any order. A failure is an InputError that names it.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  void read(int64_t offset, void* target, int64_t bytes) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// A file's bytes in memory, which outlast its name. A failure is an InputError that names it.
struct MappedFile {
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view bytes;
  std::shared_ptr<const void> mapping;
};

// A file that is created, or emptied, and then written in any order. A failure is an Error that names it.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(int64_t offset, const void* source, int64_t bytes) const;
  // Returns once the bytes are on the disk.
  void sync() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// Returns once the folder's list of names is on the disk.
void sync_folder(const std::filesystem::path& folder);

}  // namespace partita
