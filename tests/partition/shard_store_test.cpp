#include "partition/shard_store.h"

#include <gtest/gtest.h>

#include <map>
#include <numeric>

#include "core/host_device.h"
#include "model/table_builder.h"

namespace partita {
namespace {

// Tensor "a" holds 0, 1, 2, ... and "b" holds 1000, 1001, ...
struct CountingReader final : WeightReader {
  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override {
    const int64_t first = int64_t{1000} * (piece.name[0] - 'a') + first_row * host.cols;
    std::iota(host.row<float>(), host.row<float>(host.rows), static_cast<float>(first));
    for (int64_t row = 0; row < host.rows; ++row) ++reads[{piece.name, first_row + row}];
  }

  mutable std::map<std::pair<std::string, int64_t>, int> reads;
};

TEST(ShardStore, RanksReadEachRowOnceBetweenThem) {
  const ModelSpec spec;
  TableBuilder builder(spec);
  const ParameterId stacked = builder.add({{"a", {5, 3}, 0, 5}, {"b", {5, 3}, 0, 5}}, 3, builder.add_unit("unit"));
  const ParameterId vector = builder.add_vector("c", 7);
  std::vector<float> expected(30);
  std::iota(expected.begin(), expected.begin() + 15, 0.0F);
  std::iota(expected.begin() + 15, expected.end(), 1000.0F);

  for (const int ranks : {1, 2, 3, 4, 7, 11}) {
    HostDevice device;
    const CountingReader reader;
    std::vector<float> gathered;
    for (int rank = 0; rank < ranks; ++rank) {
      const Layout layout(builder.table(), DType::f32, rank, ranks, 0);
      const ShardStore store(device, layout, reader);
      const auto shard = device.read<float>(store.stored(stacked));
      EXPECT_EQ(shard.size(), 3 * ceil_div(10, ranks));
      gathered.insert(gathered.end(), shard.begin(), shard.end());
      EXPECT_EQ(device.read<float>(store.stored(vector)).back(), 2006);
    }
    gathered.resize(30);
    EXPECT_EQ(gathered, expected);
    EXPECT_EQ(reader.reads.size(), 17);
    for (const auto& [row, count] : reader.reads) EXPECT_EQ(count, row.first == "c" ? ranks : 1);
  }
}

}  // namespace
}  // namespace partita
