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

void Embedding::forward(const Pass& pass, EmbedOp op) const {
  for (const Range& range : ranges_) {
    Lease(pass.parameters, range.unit).embed(range.weight, op);
    op.first_id += range.count;
  }
}

void Embedding::backward(const Pass& pass, EmbedBackwardOp op) const {
  for (const Range& range : ranges_) {
    pass.training->gradients->add_rows(range.weight, op);
    pass.training->gradients->finish(range.unit);
    op.first_id += range.count;
  }
}

}  // namespace partita
