#include "runtime/evaluation/dealer.h"

#include <algorithm>

#include "core/tensor.h"

namespace partita {

std::vector<RowIndices> Dealer::deal(std::span<const int64_t> demands) {
  const auto ranks = std::ssize(demands);
  std::vector<RowIndices> hands(ranks);
  const int64_t share = ceil_div(static_cast<int64_t>(rows_.size() - next_), ranks);
  auto takers = std::ranges::count_if(demands, [](int64_t demand) { return demand > 0; });
  for (int64_t rank = 0; rank < ranks; ++rank) {
    if (demands[rank] <= 0) continue;
    const std::span<const int64_t> rest = std::span(rows_).subspan(next_);
    const int64_t count = std::min({demands[rank], share, ceil_div(std::ssize(rest), takers--)});
    hands[rank].assign(rest.begin(), rest.begin() + count);
    next_ += count;
  }
  return hands;
}

}  // namespace partita
