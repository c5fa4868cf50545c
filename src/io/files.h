#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace partita {

// A file's bytes. Throws InputError naming the path and the cause.
std::string read_file(const std::filesystem::path& path);

// The same, less a leading UTF-8 byte-order mark.
std::string read_text_file(const std::filesystem::path& path);

// Readers see the old content or the new, never a part.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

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
