#pragma once

#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "core/parameters.h"
#include "io/checkpoint/safetensors.h"

namespace partita {

// The weights of a Hugging Face folder: model.safetensors, or the files that its index names. Or those of
// a PEFT adapter.
class Checkpoint final : public WeightReader {
 public:
  static constexpr const char* kSingleFile = "model.safetensors";
  static constexpr const char* kIndexFile = "model.safetensors.index.json";

  static bool exists_in(const std::filesystem::path& folder);
  // The file or index that config.json's transformers_weights puts in their place.
  static std::optional<std::filesystem::path> named_by_config(const std::filesystem::path& folder);

  enum class Kind { model, adapter };

  // Reads headers only.
  explicit Checkpoint(std::filesystem::path folder, Kind kind = Kind::model);

  bool has(const std::string& name) const { return files_by_tensor_.contains(name) || is_packed(name); }
  // Of the tensors as the files hold them.
  std::map<std::string, std::vector<int64_t>> shapes() const;
  // Throws InputError for the first tensor that is missing, has the wrong shape or type, or would be lost.
  void check_against(const ParameterTable& table) const;
  // The type in which a tensor is stored, once check_against has passed.
  DType dtype_of(const std::string& name) const { return entry_of(name).dtype.value(); }
  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override;
  bool reads_concurrently() const override { return true; }

 private:
  const SafetensorsFile::Entry& entry_of(const std::string& name) const {
    return files_by_tensor_.at(name)->entries().at(name);
  }
  // A stack of transposed matrices may be stored in MXFP4, as <name>_blocks and <name>_scales, with a piece's rows.
  bool is_packed(const std::string& name) const {
    return !files_by_tensor_.contains(name) && files_by_tensor_.contains(name + "_blocks");
  }
  // Without `packed_type`, it must be one of the floating-point types. The tensor joins `used`.
  void check_tensor(const std::string& name, const std::vector<int64_t>& shape,
                    std::optional<std::string_view> packed_type, std::set<std::string>& used) const;
  void read_packed(const std::string& name, int64_t first, const Tensor& host) const;
  const char* config_name() const;
  const SafetensorsFile& open(const std::filesystem::path& path);
  void open_index(const std::filesystem::path& index);
  void refuse_unused(const std::set<std::string>& used) const;
  // B is still 0, so the module changes nothing. Training on text leaves PEFT's LoRA on a vision model like that.
  bool is_untrained_lora(const std::string& name) const;
  bool hold_the_same(const std::string& one, const std::string& other) const;
  // `count` values from the tensor's `first` on.
  void read(const std::string& name, int64_t first, int64_t count, void* target, DType dtype) const;
  // `start` is the first value of one of the tensor's matrices.
  void read_columns(const Piece& piece, int64_t start, int64_t first_column, const Tensor& host) const;

  std::filesystem::path folder_;
  Kind kind_;
  std::deque<SafetensorsFile> files_;
  std::map<std::string, const SafetensorsFile*> files_by_tensor_;
};

}  // namespace partita
