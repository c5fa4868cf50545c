#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/state_part.h"
#include "io/json.h"

// What a sharded checkpoint holds, and where. docs/checkpoints.md gives the format.
namespace partita {

// A Hugging Face tensor, kept as a matrix of rows.
struct SavedTensor {
  std::vector<int64_t> shape;
  int64_t rows = 0;
  int64_t cols = 0;
  bool transposed = false;  // as in a Piece

  bool operator==(const SavedTensor&) const = default;
};

using SavedTensors = std::map<std::string, SavedTensor>;

// The tensors that a table's pieces come from, with the rows by which a vocabulary has grown.
SavedTensors tensors_of(const ParameterTable& table);

// Of the first values of every tensor, in bf16, so that a copy of the model in that type is the same model.
std::string checksum_of_weights(const WeightReader& weights, const ParameterTable& table);

// Consecutive rows of one SavedTensor.
struct TensorRun {
  std::string tensor;
  int64_t first_row = 0;
  int64_t rows = 0;
};

// Translates rows of the table's parameters into the same rows of Hugging Face's tensors, in the same order.
std::vector<TensorRun> tensor_runs_of(const ParameterTable& table, const std::vector<RowRun>& runs);

// What one rank wrote: a block file for each part, with the runs end to end.
struct Shard {
  std::vector<TensorRun> runs;
  std::vector<std::string> checksums;  // of each file's table, in the order of kStateParts

  static std::string file_name(StatePart part, int64_t rank);
  static Shard from_json(const Json& fields);
  Json to_json() const;
};

// A block file with what the training method needs to carry on, such as GRPO's completions.
struct UnfinishedFile {
  static constexpr const char* kFileName = "unfinished.state";

  int64_t bytes = 0;  // 0 if there is none
  std::string checksum;
};

// A checkpoint's index. It is written last, so a folder that has one is whole.
struct Manifest {
  static constexpr const char* kFileName = "partita_checkpoint.json";
  // Version 2 adds `base_checksum`, and version 3 transposed stacks of matrices. A checkpoint is written in the
  // earliest version that can hold it, which the most releases read.
  static constexpr int kVersion = 3;

  DType dtype = DType::f32;
  Json progress;
  SavedTensors tensors;
  std::map<std::string, std::string> copies;  // further tensors that an export needs, and the one that each repeats
  std::vector<Shard> shards;
  std::optional<DType> export_dtype;         // if it is not `dtype`
  std::optional<std::string> base_checksum;  // if the tensors are an adapter's: checksum_of_weights of its base
  std::optional<std::string> base_digest;    // and a checksum of all its values, which the first such checkpoints lack

  UnfinishedFile unfinished;

  static bool exists_in(const std::filesystem::path& folder);
  // Whether the folder has no manifest, but some of a checkpoint's other files.
  static bool is_lacking_in(const std::filesystem::path& folder);
  // Both throw unless the shards hold every row of every tensor once.
  static Manifest read(const std::filesystem::path& folder);
  void write(const std::filesystem::path& folder) const;
};

}  // namespace partita
