#include "io/checkpoint/sharded_checkpoint.h"

#include <algorithm>

#include "core/error.h"
#include "io/checkpoint/block_file.h"
#include "io/checkpoint/grown_rows.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kValueBytes = sizeof(float);

class PartReader final : public WeightReader {
 public:
  PartReader(const fs::path& folder, const Manifest& manifest, StatePart part) {
    for (const Shard& shard : manifest.shards) {
      const int64_t rank = std::ssize(files_);
      int64_t offset = 0;
      for (const TensorRun& run : shard.runs) {
        const int64_t cols = manifest.tensors.at(run.tensor).cols;
        stretches_[run.tensor][(run.first_row + run.rows) * cols] = {run.first_row * cols, rank, offset};
        offset += run.rows * cols * kValueBytes;
      }
      files_.emplace_back(folder / Shard::file_name(part, rank), offset, shard.checksums[static_cast<size_t>(part)]);
    }
  }

  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override {
    const Stretches& stretches = stretches_.at(piece.name);
    read_grown_rows(stretches.rbegin()->first / host.cols, first_row, host, [&](int64_t first, const Tensor& rows) {
      read(stretches, first * rows.cols, rows.rows * rows.cols, rows.data, rows.dtype);
    });
  }

 private:
  // Values of a tensor, from its `first` on, that lie together in one file.
  struct Stretch {
    int64_t first;
    int64_t rank;
    int64_t offset;
  };
  using Stretches = std::map<int64_t, Stretch>;  // by their ends

  void read(const Stretches& stretches, int64_t first, int64_t count, std::byte* target, DType dtype) const {
    constexpr int64_t kValuesAtOnce = int64_t{1} << 18;
    std::vector<float> wide(dtype == DType::f32 ? 0 : std::min(count, kValuesAtOnce));
    for (int64_t done = 0; done < count;) {
      const int64_t next = first + done;
      const auto& [end, stretch] = *stretches.upper_bound(next);
      const int64_t values = std::min({count - done, end - next, kValuesAtOnce});
      void* place = target + done * size_of(dtype);
      files_[stretch.rank].read(stretch.offset + (next - stretch.first) * kValueBytes,
                                wide.empty() ? place : wide.data(), values * kValueBytes);
      if (!wide.empty()) convert(wide.data(), DType::f32, place, dtype, values);
      done += values;
    }
  }

  std::map<std::string, Stretches> stretches_;
  mutable std::vector<BlockFileReader> files_;
};

}  // namespace

ShardedCheckpoint::ShardedCheckpoint(fs::path folder)
    : folder_(std::move(folder)), manifest_(Manifest::read(folder_)) {}

std::string ShardedCheckpoint::unfinished_work() const {
  const auto& [size, checksum] = manifest_.unfinished;
  if (size == 0) return "";
  BlockFileReader file(folder_ / UnfinishedFile::kFileName, size, checksum);
  std::string bytes(size, '\0');
  file.read(0, bytes.data(), size);
  return bytes;
}

void ShardedCheckpoint::check_against(const ParameterTable& table) const {
  constexpr std::string_view kRemedy = "use the model and the tokenizer that it was trained with";
  const SavedTensors wanted = tensors_of(table);
  for (const Parameter& parameter : table.parameters) {
    for (const Piece& piece : parameter.pieces) {
      if (!has(piece.name)) {
        throw InputError("{} lacks {}, which the model calls for; {}", folder_.string(), piece.name, kRemedy);
      }
      const SavedTensor& held = manifest_.tensors.at(piece.name);
      const SavedTensor& grown = wanted.at(piece.name);
      const bool grows_further =
          held.shape == piece.stored_shape && held.cols == grown.cols && held.transposed == grown.transposed;
      if (held != grown && !grows_further) {
        throw InputError("{}: {} has shape {}, but the model calls for {}; {}", folder_.string(), piece.name,
                         quote(held.shape), quote(grown.shape), kRemedy);
      }
    }
  }
  for (const auto& entry : manifest_.tensors) {
    if (!wanted.contains(entry.first) && !table.carries(entry.first)) {
      throw InputError("{} holds {}, which the model lacks; {}", folder_.string(), entry.first, kRemedy);
    }
  }
  reader(StatePart::weights);
}

const WeightReader& ShardedCheckpoint::reader(StatePart part) const {
  if (!has(part)) {
    throw InputError("{} holds no optimizer state; to train on from its weights, give it as model_name_or_path",
                     folder_.string());
  }
  std::unique_ptr<WeightReader>& made = readers_.at(static_cast<size_t>(part));
  if (!made) made = std::make_unique<PartReader>(folder_, manifest_, part);
  return *made;
}

}  // namespace partita
