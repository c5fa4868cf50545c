#include "partition/row_loader.h"

#include <algorithm>

#include "partition/mover.h"

namespace partita {

void RowLoader::read(const Parameter& parameter, const RowShare& share, DType dtype, const Take& take) {
  constexpr int64_t kStagingBytes = int64_t{8} << 20;
  if (!reader_.has_values()) return;
  const int64_t row_bytes = parameter.cols * size_of(dtype);
  staging_.resize(std::max(kStagingBytes, row_bytes));
  const int64_t rows_at_once = std::ssize(staging_) / row_bytes;
  int64_t piece_start = 0;
  for (const Piece& piece : parameter.pieces) {
    const int64_t end = std::min(piece_start + piece.rows, share.first + share.count);
    for (int64_t row = std::max(piece_start, share.first); row < end; row += rows_at_once) {
      const Tensor host = Tensor::dense(staging_.data(), dtype, std::min(rows_at_once, end - row), parameter.cols);
      reader_.read_rows(piece, piece.first_row + row - piece_start, host);
      take(row - share.first, host);
    }
    piece_start += piece.rows;
  }
}

void RowLoader::load(Device& device, const Parameter& parameter, const RowShare& share, const Stored& target) {
  read(parameter, share, target.tensor.dtype,
       [&](int64_t done, const Tensor& host) { write_stored(device, target.slice_rows(done, host.rows), host.data); });
}

}  // namespace partita
