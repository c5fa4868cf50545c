#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "core/state_part.h"
#include "io/checkpoint/manifest.h"

namespace partita {

// A checkpoint-N folder. It is keyed by Hugging Face's tensors and their rows, so it serves any number of ranks and
// any cut of the table. As a WeightReader, it gives the weights. A file that is missing, cut short or damaged is an
// InputError that names it. One thread uses it at a time.
class ShardedCheckpoint final : public WeightReader {
 public:
  static bool exists_in(const std::filesystem::path& folder) { return Manifest::exists_in(folder); }

  // Reads the manifest only.
  explicit ShardedCheckpoint(std::filesystem::path folder);

  const std::filesystem::path& folder() const { return folder_; }
  const Manifest& manifest() const { return manifest_; }
  // The trainer's own state, such as the step, as it was given to CheckpointSaver::save.
  const Json& progress() const { return manifest_.progress; }
  // Reads what was given there as unfinished work. It may be empty.
  std::string unfinished_work() const;
  // The type trained in. The state itself is fp32.
  DType dtype() const { return manifest_.dtype; }
  // The type of an export, unless another is asked for.
  DType export_dtype() const { return manifest_.export_dtype.value_or(manifest_.dtype); }
  bool has(const std::string& tensor_name) const { return manifest_.tensors.contains(tensor_name); }
  bool has(StatePart part) const { return static_cast<size_t>(part) < manifest_.shards.front().checksums.size(); }

  // Throws InputError unless the table has these tensors and no others, and the weights' files have their sizes. The
  // table may come from this folder's config.json, or from that of the model which was trained.
  void check_against(const ParameterTable& table) const;
  // A reader of the weights or of one of Adam's moments, which lives as long as this object. The first call for a part
  // checks the sizes of its files. Rows past a tensor's end are its mean row.
  const WeightReader& reader(StatePart part) const;
  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override {
    reader(StatePart::weights).read_rows(piece, first_row, host);
  }

 private:
  std::filesystem::path folder_;
  Manifest manifest_;
  mutable std::array<std::unique_ptr<WeightReader>, kStateParts.size()> readers_;
};

}  // namespace partita
