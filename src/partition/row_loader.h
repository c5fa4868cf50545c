#pragma once

#include <functional>
#include <vector>

#include "partition/layout.h"
#include "partition/shelf.h"

namespace partita {

// Reads rows of parameters through one small host buffer.
class RowLoader {
 public:
  // Gets the next rows, and how many came before them.
  using Take = std::function<void(int64_t done, const Tensor& host)>;

  explicit RowLoader(const WeightReader& reader) : reader_(reader) {}

  void read(const Parameter& parameter, const RowShare& share, DType dtype, const Take& take);
  // Into the first rows of `target`.
  void load(Device& device, const Parameter& parameter, const RowShare& share, const Stored& target);

 private:
  const WeightReader& reader_;
  std::vector<std::byte> staging_;
};

}  // namespace partita
