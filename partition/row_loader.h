#pragma once

#include <array>
#include <functional>
#include <future>
#include <vector>

#include "partition/layout.h"
#include "partition/tiered_arena.h"

namespace partita {

// Loads rows of parameters from a checkpoint through a few small host buffers, for the ShardStore and the Optimizer.
// Several reads are under way while the caller's thread takes the rows of an earlier one, so rows may be taken as late
// as `finish`, but always in order.
class RowLoader {
 public:
  // Receives the next rows, and how many came before them. `host` is valid only during the call.
  using Take = std::function<void(int64_t done, const Tensor& host)>;

  explicit RowLoader(const WeightReader& reader) : reader_(reader) {}

  // Passes the rows of `share` to `take`, as `dtype`.
  void read(const Parameter& parameter, const RowShare& share, DType dtype, const Take& take) {
    start(parameter, share, dtype, take, nullptr);
  }
  // Copies the rows of `share` into the first rows of `target`.
  void load(Device& device, const Parameter& parameter, const RowShare& share, const TieredTensor& target);
  // Returns once all rows have been taken. Call it last.
  void finish();

 private:
  struct Run {
    std::vector<std::byte> staging;
    std::function<void()> take;
    std::future<void> filled;  // last, so that it is awaited before its buffer is freed
  };

  // With a `destination` in main memory, the rows go straight there.
  void start(const Parameter& parameter, const RowShare& share, DType dtype, const Take& take, std::byte* destination);
  // The oldest run, once its rows are taken.
  Run& next_run();

  const WeightReader& reader_;
  std::array<Run, 4> runs_;
  size_t next_ = 0;
};

}  // namespace partita
