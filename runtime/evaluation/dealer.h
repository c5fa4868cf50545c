#pragma once

#include <span>
#include <vector>

#include "runtime/data/example.h"

namespace partita {

// Hands out the rows to generate from, as the ranks have room for them. Every rank holds the same dealer and gives it
// the same demands, so each knows all ranks' rows without being told.
class Dealer {
 public:
  explicit Dealer(RowIndices rows) : rows_(std::move(rows)) {}

  bool empty() const { return next_ == rows_.size(); }
  // By rank, a run of neighbouring rows: as many as it demands, but no more than its share of the rest.
  std::vector<RowIndices> deal(std::span<const int64_t> demands);

 private:
  RowIndices rows_;
  size_t next_ = 0;
};

}  // namespace partita
