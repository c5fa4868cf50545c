#include "io/checksum.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "io/files.h"

namespace partita {

void Checksum::add_bytes(const void* data, size_t bytes) { sum_ = XXH3_64bits_withSeed(data, bytes, sum_ + 1); }

void Checksum::add_file(const std::filesystem::path& path, std::optional<int64_t> bytes) {
  const InputFile file(path);
  const int64_t size = bytes ? *bytes : static_cast<int64_t>(file_size(path));
  std::string block(size_t{1} << 20, '\0');
  for (int64_t done = 0; done < size; done += std::ssize(block)) {
    const int64_t count = std::min(std::ssize(block), size - done);
    file.read(done, block.data(), count);
    add_bytes(block.data(), count);
  }
}

std::string Checksum::text() const { return fmt::format("{:016x}", sum_); }

}  // namespace partita
