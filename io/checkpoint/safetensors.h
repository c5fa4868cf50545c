#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/dtype.h"
#include "io/files.h"

namespace partita {

// One safetensors file: an 8-byte length, a JSON header of that length, and the tensors' bytes.
class SafetensorsFile {
 public:
  struct Entry {
    std::string dtype_name;
    std::optional<DType> dtype;  // only for fp32, fp16 and bf16
    std::vector<int64_t> shape;
    int64_t offset = 0;  // from the start of the file
    int64_t bytes = 0;
  };

  // Reads the header alone, and checks that every tensor lies inside the file and apart from the others.
  explicit SafetensorsFile(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return file_.path(); }
  const std::map<std::string, Entry>& entries() const { return entries_; }
  void read(int64_t offset, void* target, int64_t bytes) const { file_.read(offset, target, bytes); }

 private:
  InputFile file_;
  std::map<std::string, Entry> entries_;
};

// What precedes the data in a file of these tensors, which lie end to end in this order.
std::string safetensors_header(const std::vector<std::pair<std::string, std::vector<int64_t>>>& shapes, DType dtype);

}  // namespace partita
