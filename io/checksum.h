#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace partita {

// Of a sequence of values. It tells where one ends and the next begins.
class Checksum {
 public:
  void add_bytes(const void* data, size_t bytes);
  template <typename Values>
  void add(const Values& values) {
    add_bytes(values.data(), values.size() * sizeof(*values.data()));
  }
  // Its first `bytes`, or all. Throws InputError if they cannot be read.
  void add_file(const std::filesystem::path& path, std::optional<int64_t> bytes = {});
  std::string text() const;

 private:
  uint64_t sum_ = 0;
};

}  // namespace partita
