#include "partition/row_loader.h"

#include <algorithm>

#include "partition/tier_copier.h"

namespace partita {

void RowLoader::start(const Parameter& parameter, const RowShare& share, DType dtype, const Take& take,
                      std::byte* destination) {
  constexpr int64_t kStagingBytes = int64_t{4} << 20;
  if (!reader_.has_values()) return;
  const std::launch policy = reader_.reads_concurrently() ? std::launch::async : std::launch::deferred;
  const int64_t row_bytes = parameter.cols * size_of(dtype);
  const int64_t rows_at_once = std::max<int64_t>(1, kStagingBytes / row_bytes);
  int64_t piece_start = 0;
  for (const Piece& piece : parameter.pieces) {
    const int64_t end = std::min(piece_start + piece.rows, share.first + share.count);
    for (int64_t row = std::max(piece_start, share.first); row < end; row += rows_at_once) {
      Run& run = next_run();
      Tensor host = Tensor::dense(nullptr, dtype, std::min(rows_at_once, end - row), parameter.cols);
      if (destination == nullptr) run.staging.resize(std::max(std::ssize(run.staging), host.bytes()));
      host.data = destination == nullptr ? run.staging.data() : destination + (row - share.first) * row_bytes;
      run.take = [take, host, done = row - share.first] { take(done, host); };
      run.filled = std::async(policy, [this, &piece, host, first = piece.first_row + row - piece_start] {
        reader_.read_rows(piece, first, host);
      });
    }
    piece_start += piece.rows;
  }
}

void RowLoader::load(Device& device, const Parameter& parameter, const RowShare& share, const TieredTensor& target) {
  // This saves a copy, and the reading threads share the cost of touching new pages.
  if (device.kind() == "cpu" && target.tier != Tier::disk && target.tensor.stride == parameter.cols) {
    return start(
        parameter, share, target.tensor.dtype, [](int64_t, const Tensor&) {}, target.tensor.data);
  }
  read(parameter, share, target.tensor.dtype, [&device, target](int64_t done, const Tensor& host) {
    write_tiered(device, target.slice_rows(done, host.rows), host.data);
  });
}

void RowLoader::finish() {
  for (size_t left = runs_.size(); left > 0; --left) next_run();
}

RowLoader::Run& RowLoader::next_run() {
  Run& run = runs_[next_++ % runs_.size()];
  if (run.filled.valid()) {
    run.filled.get();
    run.take();
  }
  return run;
}

}  // namespace partita
