#include "partition/shard_store.h"

#include <algorithm>

namespace partita {
namespace {

constexpr int64_t kStagingBytes = int64_t{8} << 20;

std::vector<Tensor> take_tensors(const Layout& layout, Arena& arena) {
  std::vector<Tensor> tensors(layout.parameters.size());
  for (size_t id = 0; id < tensors.size(); ++id) {
    tensors[id] = arena.take(layout.dtype, layout.parameters[id].stored_rows, layout.table.parameters[id].cols);
  }
  return tensors;
}

void load(Device& device, const WeightReader& reader, const Parameter& parameter, const ParameterLayout& place,
          const Tensor& stored, std::vector<std::byte>& staging) {
  const int64_t row_bytes = stored.cols * size_of(stored.dtype);
  staging.resize(std::max(kStagingBytes, row_bytes));
  const int64_t rows_at_once = static_cast<int64_t>(staging.size()) / row_bytes;
  int64_t piece_start = 0;
  for (const Piece& piece : parameter.pieces) {
    const int64_t end = std::min(piece_start + piece.rows, place.first_row + place.owned_rows);
    for (int64_t row = std::max(piece_start, place.first_row); row < end; row += rows_at_once) {
      const Tensor host = Tensor::dense(staging.data(), stored.dtype, std::min(rows_at_once, end - row), stored.cols);
      reader.read_rows(piece, piece.first_row + row - piece_start, host);
      device.upload(stored.row<void>(row - place.first_row), host.data, host.bytes());
    }
    piece_start += piece.rows;
  }
}

}  // namespace

ShardStore::ShardStore(Device& device, const Layout& layout, const WeightReader& reader)
    : layout_(layout), arena_(Arena::fitted(device, [&](Arena& arena) { stored_ = take_tensors(layout, arena); })) {
  std::vector<std::byte> staging;
  for (size_t id = 0; id < stored_.size(); ++id) {
    load(device, reader, layout.table.parameters[id], layout.parameters[id], stored_[id], staging);
  }
  device.compute().synchronize();
}

int64_t ShardStore::bytes_needed(const Layout& layout) {
  Arena counter;
  take_tensors(layout, counter);
  return counter.used();
}

}  // namespace partita
