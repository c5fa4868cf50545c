#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <string>
#include <string_view>
#include <vector>

#include "io/files.h"

// A block file is its data, and then a table with the checksum of each block of that data. The table's own checksum
// is kept elsewhere, and so also tells this file from any other.
namespace partita {

constexpr int64_t kBlockBytes = int64_t{1} << 16;

// The 64-bit XXH3, as 16 hexadecimal digits.
std::string checksum_of(std::string_view bytes);

// Throws the InputError for a damaged checkpoint file. `sign` says how the damage shows.
[[noreturn]] void refuse_damaged(const std::filesystem::path& path, std::string_view sign);

// Writes a block file from start to end.
class BlockFileWriter {
 public:
  explicit BlockFileWriter(std::filesystem::path path) : file_(std::move(path)) {}

  void append(const void* source, int64_t bytes);
  // Returns the table's checksum, once the file is on the disk.
  std::string finish();

 private:
  void write_blocks(std::string_view data);

  OutputFile file_;
  int64_t written_ = 0;
  std::string pending_;  // less than a block
  std::vector<uint64_t> table_;
};

// Reads any part of a block file. It keeps no file open, since a checkpoint may have thousands. Damage is an InputError
// that names the file.
class BlockFileReader {
 public:
  // Checks the file's size alone.
  BlockFileReader(std::filesystem::path path, int64_t data_bytes, std::string table_checksum);

  // Verifies every block that it touches.
  void read(int64_t offset, void* target, int64_t bytes);

 private:
  void fetch(std::ifstream& file, int64_t offset, void* target, int64_t bytes) const;
  void load_table(std::ifstream& file);
  void read_block(std::ifstream& file, int64_t block, char* target) const;
  int64_t size_of_block(int64_t block) const;

  std::filesystem::path path_;
  int64_t data_bytes_;
  std::string table_checksum_;
  std::vector<uint64_t> table_;
  // The last block that was wanted only in part: the next read often wants the rest.
  int64_t kept_block_ = -1;
  std::vector<char> kept_;
};

}  // namespace partita
