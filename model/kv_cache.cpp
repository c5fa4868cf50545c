#include "model/kv_cache.h"

namespace partita {

KvCache::KvCache(Arena& arena, const ModelSpec& spec, const BufferNeeds& needs, DType dtype,
                 const BatchLimits& capacity)
    : table(arena.take(DType::i32, capacity.decode_rows, capacity.longest)),
      source_table(arena.take(DType::i32, spec.encoder ? capacity.decode_rows : 0, capacity.longest)),
      features(arena.take(dtype, capacity.caches_features ? capacity.cache_slots + 1 : 0, spec.embedding_width)),
      spare_slot_(static_cast<int32_t>(capacity.cache_slots)),
      windows_(needs.self_attention.windows),
      window_(needs.self_attention.widest_window()),
      window_slots_(slots_for_windows(window_, capacity.decode_rows, capacity.step_tokens)) {
  if (window_ == 0 || window_slots_ >= capacity.cache_slots) window_slots_ = window_ = 0;
  if (window_ > 0) window_table = arena.take(DType::i32, table.rows, table.cols);

  const CachedAttention& self = needs.self_attention;
  const CachedAttention& cross = needs.cross_attention;
  const int64_t slots = std::max(capacity.cache_slots > 0 ? capacity.cache_slots + 1 : 0, capacity.source_tokens);
  for (int layer = 0; layer < std::max(self.layers(), cross.layers()); ++layer) {
    layers_.push_back(Tensor::dense(nullptr, dtype, has_window_slots(layer) ? window_slots_ + 1 : slots,
                                    2 * std::max(self.heads.key_width(), cross.heads.key_width())));
  }
}

}  // namespace partita
