#include "model/step_batch.h"

namespace partita {
namespace {

// Enough to spread a few long rows over a GPU, or to give every row a shared part and a few of its own.
int64_t count_partials(const BatchLimits& capacity) {
  const int64_t segments = ceil_div(capacity.longest, AttentionWork::kSegmentKeys);
  return segments > 1 ? std::min(capacity.decode_rows * segments, 4 * capacity.decode_rows + 2048) : 0;
}

}  // namespace

// Each item has a token of its own, or gives a partial result.
AttentionLists::AttentionLists(Arena& arena, int64_t tokens, int64_t split_tokens, const Tensor& partials)
    : room_{arena.take(DType::i32, tokens > 0 ? tokens + partials.rows : 0, sizeof(AttentionItem) / sizeof(int32_t)),
            arena.take(DType::i32, 1, 1), arena.take(DType::i32, split_tokens + 1, 1), partials} {}

AttentionWork AttentionLists::work() const {
  return {room_.items.slice_rows(0, shape.items),
          room_.item_count,
          room_.first_partials.slice_rows(0, shape.split_tokens > 0 ? shape.split_tokens + 1 : 0),
          room_.partials,
          shape.keys_read,
          shape.scores,
          shape.has_beams};
}

StepBatch::StepBatch(Arena& arena, const BufferNeeds& needs, const BatchLimits& capacity)
    : ids(arena.take(DType::i32, capacity.step_tokens, 1)),
      positions(arena.take(DType::i32, capacity.step_tokens, 1)),
      slots(arena.take(DType::i32, capacity.step_tokens, 1)),
      window_slots(arena.take(DType::i32, needs.self_attention.widest_window() > 0 ? capacity.step_tokens : 0, 1)),
      partials(arena.take(DType::f32, count_partials(capacity),
                          std::max(AttentionWork::partial_width(needs.self_attention.heads),
                                   AttentionWork::partial_width(needs.cross_attention.heads)))),
      self_attention(arena, capacity.step_tokens, capacity.decode_rows, partials),
      cross_attention(arena, needs.cross_attention.layers() > 0 ? capacity.step_tokens : 0, capacity.decode_rows,
                      partials) {}

}  // namespace partita
