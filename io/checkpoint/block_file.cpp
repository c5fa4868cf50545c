#include "io/checkpoint/block_file.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "core/progress.h"
#include "core/tensor.h"

namespace partita {
namespace {

static_assert(std::endian::native == std::endian::little, "values and checksums are stored as they lie in memory");

std::string_view bytes_of(const std::vector<uint64_t>& table) {
  return {reinterpret_cast<const char*>(table.data()), table.size() * sizeof(uint64_t)};
}

}  // namespace

std::string checksum_of(std::string_view bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

void refuse_damaged(const std::filesystem::path& path, std::string_view sign) {
  throw InputError("{} is damaged: {}; copy it again, or use an earlier checkpoint", path.string(), sign);
}

void BlockFileWriter::append(const void* source, int64_t bytes) {
  std::string_view rest(static_cast<const char*>(source), bytes);
  if (!pending_.empty()) {
    const std::string_view filling = rest.substr(0, kBlockBytes - pending_.size());
    pending_ += filling;
    if (std::ssize(pending_) < kBlockBytes) return;
    write_blocks(pending_);
    rest.remove_prefix(filling.size());
  }
  const size_t whole = rest.size() / kBlockBytes * kBlockBytes;
  write_blocks(rest.substr(0, whole));
  pending_ = rest.substr(whole);
}

std::string BlockFileWriter::finish() {
  write_blocks(pending_);
  const std::string_view table = bytes_of(table_);
  file_.write(written_, table.data(), std::ssize(table));
  file_.sync();
  return checksum_of(table);
}

void BlockFileWriter::write_blocks(std::string_view data) {
  for (size_t start = 0; start < data.size(); start += kBlockBytes) {
    const std::string_view block = data.substr(start, kBlockBytes);
    table_.push_back(XXH3_64bits(block.data(), block.size()));
  }
  file_.write(written_, data.data(), std::ssize(data));
  written_ += std::ssize(data);
}

BlockFileReader::BlockFileReader(std::filesystem::path path, int64_t data_bytes, std::string table_checksum)
    : path_(std::move(path)), data_bytes_(data_bytes), table_checksum_(std::move(table_checksum)) {
  std::error_code failure;
  const uint64_t size = std::filesystem::file_size(path_, failure);
  if (failure) {
    throw InputError("cannot read {}: {}; restore it, or use an earlier checkpoint", path_.string(), failure.message());
  }
  const uint64_t expected = data_bytes + ceil_div(data_bytes, kBlockBytes) * sizeof(uint64_t);
  if (size != expected) refuse_damaged(path_, fmt::format("it has {} bytes, and was written with {}", size, expected));
}

void BlockFileReader::read(int64_t offset, void* target, int64_t bytes) {
  std::ifstream file;
  if (table_.empty()) load_table(file);
  for (int64_t done = 0; done < bytes;) {
    const int64_t block = (offset + done) / kBlockBytes;
    const int64_t skipped = (offset + done) % kBlockBytes;
    const int64_t count = std::min(bytes - done, kBlockBytes - skipped);
    char* place = static_cast<char*>(target) + done;
    if (count == kBlockBytes) {
      read_block(file, block, place);
    } else {
      if (block != kept_block_) {
        kept_block_ = -1;
        kept_.resize(size_of_block(block));
        read_block(file, block, kept_.data());
        kept_block_ = block;
      }
      std::memcpy(place, &kept_[skipped], count);
    }
    done += count;
  }
}

void BlockFileReader::fetch(std::ifstream& file, int64_t offset, void* target, int64_t bytes) const {
  if (!file.is_open()) {
    count_file_read();
    file.open(path_, std::ios::binary);
  }
  if (file.seekg(offset).read(static_cast<char*>(target), bytes)) return note_progress();
  if (file.eof()) refuse_damaged(path_, "it ends early");
  throw InputError("cannot read {}: {}", path_.string(), std::strerror(errno));
}

void BlockFileReader::load_table(std::ifstream& file) {
  std::vector<uint64_t> table(ceil_div(data_bytes_, kBlockBytes));
  fetch(file, data_bytes_, table.data(), std::ssize(bytes_of(table)));
  if (checksum_of(bytes_of(table)) != table_checksum_) {
    refuse_damaged(path_, "its checksums are not those that this checkpoint was written with");
  }
  table_ = std::move(table);
}

void BlockFileReader::read_block(std::ifstream& file, int64_t block, char* target) const {
  const int64_t start = block * kBlockBytes;
  const int64_t bytes = size_of_block(block);
  fetch(file, start, target, bytes);
  if (XXH3_64bits(target, bytes) != table_.at(block)) {
    refuse_damaged(path_, fmt::format("bytes {} to {} do not match their checksum", start, start + bytes));
  }
}

int64_t BlockFileReader::size_of_block(int64_t block) const {
  return std::min(kBlockBytes, data_bytes_ - block * kBlockBytes);
}

}  // namespace partita
