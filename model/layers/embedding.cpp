#include "model/layers/embedding.h"

#include <fmt/format.h>

#include <algorithm>

namespace partita {
namespace {

constexpr int64_t kRowMultiple = 64;  // keeps each range's logits aligned
constexpr int64_t kFewestRows = 256;

}  // namespace

Embedding::Embedding(TableBuilder& table, const Piece& whole) {
  const int64_t width = whole.stored_shape.back();
  const int64_t most_rows = std::max(kFewestRows, table.largest_unit() / width / kRowMultiple * kRowMultiple);
  const int64_t rows = round_up(ceil_div(whole.rows, ceil_div(whole.rows, most_rows)), kRowMultiple);
  for (int64_t first = 0; first < whole.rows; first += rows) {
    const int64_t count = std::min(rows, whole.rows - first);
    const UnitId unit = table.add_unit(fmt::format("{}[{}:{}]", whole.name, first, first + count));
    ranges_.push_back({unit, table.add({{whole.name, whole.stored_shape, first, count}}, width, unit), first, count});
  }
}

void Embedding::for_each_run(const Pass& pass,
                             const std::function<void(const Lease&, Matrices, int64_t, int64_t)>& use) const {
  const Matrices all(ranges_.front().weight, ranges_.back().weight);
  const bool joins = pass.parameters.can_join(all);
  for (const auto& [unit, weight, first_id, count] : ranges_) {
    const Lease lease(pass.parameters, unit);
    if (!joins) use(lease, weight, first_id, count);
    if (joins && weight == all.last) use(lease, all, 0, first_id + count);
  }
}

void Embedding::forward(const Pass& pass, const EmbedOp& op) const {
  for_each_run(pass, [&](const Lease& lease, Matrices table, int64_t first_id, int64_t /*count*/) {
    EmbedOp own = op;
    own.first_id += first_id;
    lease.embed(table, own);
  });
}

void Embedding::backward(const Pass& pass, EmbedBackwardOp op) const {
  for (const Range& range : ranges_) {
    pass.training->gradients->add_rows(range.weight, op);
    pass.training->gradients->finish(range.unit);
    op.first_id += range.count;
  }
}

}  // namespace partita
