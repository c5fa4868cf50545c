#include "runtime/engine/weight_digest.h"

#include <algorithm>
#include <future>
#include <map>
#include <numeric>

#include "comm/agreement.h"
#include "core/progress.h"
#include "core/random.h"
#include "io/checkpoint/block_file.h"

namespace partita {

std::string digest_of_weights(World& world, const WeightReader& weights, const ParameterTable& table) {
  constexpr int64_t kRunValues = int64_t{1} << 20;
  constexpr int64_t kReaders = 8;
  std::map<std::string, Piece> tensors;
  for (const Parameter& parameter : table.parameters) {
    for (const Piece& piece : parameter.pieces) tensors.try_emplace(piece.name, Piece{piece.name, piece.stored_shape});
  }
  std::vector<std::pair<const Piece*, int64_t>> runs;  // each from its first value
  for (const auto& entry : tensors) {
    for (int64_t first = 0; first < entry.second.stored_size(); first += kRunValues)
      runs.emplace_back(&entry.second, first);
  }

  const Placement placement = world.placement();
  const int64_t readers = weights.reads_concurrently() ? ceil_div(kReaders, placement.local_size) : 1;
  const auto sum_runs = [&](int64_t reader) {
    uint64_t sum = 0;
    std::string bytes;
    for (int64_t run = placement.rank + reader * placement.size; run < std::ssize(runs);
         run += readers * placement.size) {
      const auto [piece, first] = runs[run];
      const int64_t count = std::min(kRunValues, piece->stored_size() - first);
      bytes.resize(count * size_of(DType::bf16));
      weights.read_rows(*piece, first, Tensor::dense(bytes.data(), DType::bf16, count, 1));
      sum += random_bits(std::stoull(checksum_of(bytes), nullptr, 16), run);
      note_progress();
    }
    return sum;
  };
  const std::vector<uint64_t> sums = world.all_gather(read_together(world, [&] {
    std::vector<std::future<uint64_t>> others;
    for (int64_t reader = 1; reader < readers; ++reader)
      others.push_back(std::async(std::launch::async, sum_runs, reader));
    uint64_t sum = sum_runs(0);
    for (std::future<uint64_t>& other : others) sum += other.get();
    return sum;
  }));
  return fmt::format("{:016x}", std::reduce(sums.begin(), sums.end()));
}

}  // namespace partita
