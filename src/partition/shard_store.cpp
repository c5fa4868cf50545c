#include "partition/shard_store.h"

#include "partition/row_loader.h"

namespace partita {
namespace {

std::vector<Tensor> take_tensors(const Layout& layout, Arena& arena) {
  std::vector<Tensor> tensors(layout.parameters.size());
  for (size_t id = 0; id < tensors.size(); ++id) {
    tensors[id] = arena.take(layout.dtype, layout.parameters[id].stored_rows, layout.table.parameters[id].cols);
  }
  return tensors;
}

}  // namespace

ShardStore::ShardStore(Device& device, const Layout& layout, const WeightReader& reader)
    : layout_(layout), arena_(Arena::fitted(device, [&](Arena& arena) { stored_ = take_tensors(layout, arena); })) {
  load(device, reader);
}

void ShardStore::load(Device& device, const WeightReader& reader) const {
  RowLoader loader(reader);
  for (size_t id = 0; id < stored_.size(); ++id) {
    const ParameterLayout& place = layout_.parameters[id];
    loader.load(device, layout_.table.parameters[id], {place.first_row, place.owned_rows}, stored_[id]);
  }
  device.compute().synchronize();
}

int64_t ShardStore::bytes_needed(const Layout& layout) {
  Arena counter;
  take_tensors(layout, counter);
  return counter.used();
}

}  // namespace partita
