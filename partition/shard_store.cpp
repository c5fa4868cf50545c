#include "partition/shard_store.h"

#include "partition/row_loader.h"

namespace partita {
namespace {

std::vector<TieredTensor> take_places(const Layout& layout, TieredArena& arena, bool with_frozen) {
  std::vector<TieredTensor> places(layout.parameters.size());
  for (size_t id = 0; id < places.size(); ++id) {
    if (!with_frozen && layout.table.parameters[id].is_frozen) continue;
    const ParameterLayout& rows = layout.parameters[id];
    places[id] = arena.take(rows.sharded ? layout.offload.weights : Tier::device, layout.dtype, rows.stored_rows,
                            layout.table.parameters[id].cols);
  }
  return places;
}

}  // namespace

ShardStore::ShardStore(Device& device, const Layout& layout, const WeightReader& reader, Disk* disk)
    : layout_(layout), arena_(TieredArena::fitted(device, /*pinned=*/true, disk, [&](TieredArena& arena) {
        places_ = take_places(layout, arena, /*with_frozen=*/true);
      })) {
  load(device, reader, /*with_frozen=*/true);
}

ShardStore::ShardStore(Device& device, const ShardStore& lender, const WeightReader& reader, Disk* disk)
    : layout_(lender.layout_), arena_(TieredArena::fitted(device, /*pinned=*/true, disk, [&](TieredArena& arena) {
        places_ = take_places(layout_, arena, /*with_frozen=*/false);
      })) {
  for (size_t id = 0; id < places_.size(); ++id) {
    if (layout_.table.parameters[id].is_frozen) places_[id] = lender.places_[id];
  }
  reload(device, reader);
}

void ShardStore::load(Device& device, const WeightReader& reader, bool with_frozen) const {
  RowLoader loader(reader);
  for (size_t id = 0; id < places_.size(); ++id) {
    if (!with_frozen && layout_.table.parameters[id].is_frozen) continue;
    const ParameterLayout& rows = layout_.parameters[id];
    loader.load(device, layout_.table.parameters[id], {rows.first_row, rows.owned_rows}, places_[id]);
  }
  loader.finish();
  device.compute().synchronize();
}

TierBytes ShardStore::bytes_needed(const Layout& layout, bool with_frozen) {
  return TieredArena::count([&](TieredArena& arena) { take_places(layout, arena, with_frozen); });
}

}  // namespace partita
