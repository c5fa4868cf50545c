#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <string>

#include "core/parameters.h"
#include "io/safetensors.h"

namespace partita {

// The weights of a Hugging Face folder: model.safetensors, or the files that its index names.
class Checkpoint final : public WeightReader {
 public:
  static constexpr const char* kSingleFile = "model.safetensors";
  static constexpr const char* kIndexFile = "model.safetensors.index.json";

  static bool exists_in(const std::filesystem::path& folder);

  // Reads headers only.
  explicit Checkpoint(std::filesystem::path folder);

  bool has(const std::string& name) const { return files_by_tensor_.contains(name); }
  // Throws InputError for the first tensor that is missing, or has the wrong shape or type.
  void check_against(const ParameterTable& table) const;
  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override;
  bool reads_concurrently() const override { return true; }

 private:
  const SafetensorsFile& open(const std::filesystem::path& path);
  void open_index(const std::filesystem::path& index);
  // `count` values from the tensor's `first` on.
  void read(const std::string& name, int64_t first, int64_t count, void* target, DType dtype) const;
  void read_columns(const Piece& piece, int64_t first_column, const Tensor& host) const;

  std::filesystem::path folder_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, const SafetensorsFile*> files_by_tensor_;
};

}  // namespace partita
