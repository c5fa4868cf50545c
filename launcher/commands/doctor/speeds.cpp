#include "launcher/commands/doctor/speeds.h"

#include <algorithm>
#include <bit>
#include <map>

#include "core/random.h"
#include "core/stopwatch.h"

namespace partita {
namespace {

constexpr int64_t kMebibyte = int64_t{1} << 20;

// The median seconds of one call of `work`, which gives its work to `stream`. Every rank calls it equally often.
double time_together(World& world, Stream& stream, const std::function<void()>& work) {
  constexpr double kSampleSeconds = 0.04;
  constexpr double kMostCalls = 2000;
  const auto sample = [&](int64_t calls) {
    world.barrier();
    const Stopwatch stopwatch;
    for (int64_t call = 0; call < calls; ++call) work();
    stream.synchronize();
    return stopwatch.seconds() / static_cast<double>(calls);
  };
  sample(1);
  const int64_t calls = world.minimum(static_cast<int64_t>(std::clamp(kSampleSeconds / sample(1), 1.0, kMostCalls)));
  std::array<double, 5> samples{};
  for (double& seconds : samples) seconds = sample(calls);
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

// Zeros would be too fast: a GPU draws less power for them, and untouched pages are all one page.
struct RandomMatrix {
  RandomMatrix(Device& device, DType dtype, int64_t rows, int64_t cols)
      : buffer(device.allocate(rows * cols * size_of(dtype))), tensor(Tensor::dense(buffer.get(), dtype, rows, cols)) {
    std::vector<float> values(kMebibyte);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = static_cast<float>(static_cast<int32_t>(random_bits(rows, i))) * 0x1p-31F;
    std::vector<std::byte> stretch(values.size() * size_of(dtype));
    convert(values.data(), DType::f32, stretch.data(), dtype, std::ssize(values));
    for (int64_t first = 0; first < tensor.bytes(); first += std::ssize(stretch))
      device.upload(buffer.get() + first, stretch.data(), std::min(std::ssize(stretch), tensor.bytes() - first));
  }

  Buffer buffer;
  Tensor tensor;
};

struct MatmulShape {
  int64_t rows;
  int64_t outputs;
  int64_t depth;
};

double time_matmul(World& world, Backend& backend, DType dtype, MatmulShape shape) {
  Device& device = *backend.device;
  const RandomMatrix weight(device, dtype, shape.outputs, shape.depth);
  const RandomMatrix input(device, dtype, shape.rows, shape.depth);
  const RandomMatrix output(device, dtype, shape.rows, shape.outputs);
  return time_together(world, device.compute(), [&] {
    backend.kernels->linear(weight.tensor, {.input = input.tensor, .output = output.tensor});
  });
}

bool is_gpu(const Backend& backend) { return backend.device->kind() != "cpu"; }

double measure_operations(World& world, Backend& backend, DType dtype) {
  const MatmulShape shape = is_gpu(backend) ? MatmulShape{8192, 8192, 4096} : MatmulShape{512, 2048, 1024};
  return 2 * static_cast<double>(shape.rows * shape.outputs * shape.depth) / time_matmul(world, backend, dtype, shape);
}

// The weights of a host's ranks are far larger than its caches.
double measure_memory(World& world, Backend& backend) {
  constexpr int64_t kDepth = 1024;
  const int64_t bytes = (is_gpu(backend) ? 512 : std::max(64, 512 / backend.sharers)) * kMebibyte;
  const MatmulShape shape{1, bytes / size_of(DType::f32) / kDepth, kDepth};
  return static_cast<double>(bytes) / time_matmul(world, backend, DType::f32, shape);
}

double measure_host_link(World& world, Device& device) {
  constexpr int64_t kBytes = 128 * kMebibyte;
  const Buffer host = device.allocate_host(kBytes, /*pinned=*/true);
  const Buffer target = device.allocate(kBytes);
  return kBytes /
         time_together(world, device.transfer(), [&] { device.transfer().copy(target.get(), host.get(), kBytes); });
}

// Other programs come and go, and only ever slow a rank, so each figure is the best of a few rounds.
RankSpeeds measure_rank(World& world, Backend& backend) {
  constexpr int kRounds = 4;
  const DType narrow = backend.device->computes_in_bf16() ? DType::bf16 : DType::f16;
  std::optional<Backend> host;
  if (is_gpu(backend)) host = open_backend(world, std::nullopt);
  RankSpeeds best;
  const auto keep = [](double& figure, double found) { figure = std::max(figure, found); };
  for (int round = 0; round < kRounds; ++round) {
    keep(best.operations, measure_operations(world, backend, narrow));
    keep(best.fp32_operations, measure_operations(world, backend, DType::f32));
    keep(best.memory_bytes, measure_memory(world, backend));
    keep(best.host_memory_bytes, host ? measure_memory(world, *host) : best.memory_bytes);
    if (host) keep(best.host_link_bytes, measure_host_link(world, *backend.device));
  }
  return best;
}

// The slowest rank's figures. `place` is this rank's among the `ranks` of `collectives`.
LinkSpeed measure_collectives(World& world, Backend& backend, Collectives& collectives, int place, int ranks) {
  constexpr double kLongEnough = 0.05;  // seconds
  Stream& stream = backend.device->transfer();
  const auto slowest = [&](const std::function<void()>& work) {
    return std::ranges::max(world.all_gather(time_together(world, stream, work)));
  };
  const int64_t most = round_up((is_gpu(backend) ? 256 : 32) * kMebibyte / ranks, Device::kAlignment);
  const Buffer whole = backend.device->allocate(most * ranks);
  backend.device->compute().synchronize();
  const double latency = slowest([&] {
    collectives.exchange({whole.get() + place * Device::kAlignment, 0, whole.get(), Device::kAlignment});
  });
  collectives.end_exchanges();
  for (int64_t bytes = round_up(most / 16, Device::kAlignment);; bytes = std::min(4 * bytes, most)) {
    const double seconds = slowest([&] {
      collectives.all_gather({{whole.get() + place * bytes, whole.get(), bytes}});
    });
    if (seconds > kLongEnough || bytes == most)
      return {static_cast<double>(bytes * (ranks - 1)) / std::max(seconds - latency, seconds / 2), latency};
  }
}

// In each round, every rank's partner differs from it in one coordinate: its host, or its place on that host. Where
// there are many, only those that differ in one bit are tried.
std::vector<PairSpeed> measure_pairs(World& world, Backend& backend, bool between_hosts) {
  constexpr unsigned kMostTriedInFull = 16;
  const std::vector<Placement> placements = world.all_gather(world.placement());
  std::map<int, unsigned> hosts;
  std::map<std::pair<unsigned, unsigned>, const Placement*> grid;  // the coordinate that differs comes first
  const auto coordinates = [&](const Placement& rank) {
    const unsigned host = hosts.emplace(rank.first_local_rank, hosts.size()).first->second;
    const auto place = static_cast<unsigned>(rank.local_rank);
    return between_hosts ? std::pair{host, place} : std::pair{place, host};
  };
  for (const Placement& rank : placements) grid.emplace(coordinates(rank), &rank);
  const unsigned extent = std::bit_ceil(grid.rbegin()->first.first + 1);
  const std::pair own = coordinates(world.placement());

  const int64_t bytes = (is_gpu(backend) ? 32 : 2) * kMebibyte;
  const Buffer buffer = backend.device->allocate(2 * bytes);
  backend.device->compute().synchronize();
  std::vector<PairSpeed> mine;
  const bool tries_all = extent <= kMostTriedInFull;
  for (unsigned bits = 1; bits < extent; bits = tries_all ? bits + 1 : 2 * bits) {
    const auto found = grid.find({own.first ^ bits, own.second});
    const Placement* partner = found != grid.end() ? found->second : nullptr;
    const double seconds = time_together(world, backend.device->transfer(), [&] {
      if (partner != nullptr)
        backend.collectives->swap_with(partner->shard(), buffer.get(), buffer.get() + bytes, bytes);
    });
    const std::vector<double> all = world.all_gather(seconds);
    if (const int rank = world.placement().rank; partner != nullptr && rank < partner->rank)
      mine.push_back({rank, partner->rank, static_cast<double>(bytes) / std::max(seconds, all[partner->rank])});
  }
  std::vector<PairSpeed> pairs;
  for (const auto& part : world.all_gather(mine)) pairs.insert(pairs.end(), part.begin(), part.end());
  return pairs;
}

}  // namespace

Speeds measure_speeds(World& world, Backend& backend) {
  const Placement placement = world.placement();
  Speeds speeds{.ranks = world.all_gather(measure_rank(world, backend))};
  if (placement.size == 1) return speeds;
  speeds.hosts = static_cast<int>(std::ranges::count(world.all_gather(placement.local_rank), 0));
  (placement.spans_hosts() ? speeds.between_hosts : speeds.within_hosts) =
      measure_collectives(world, backend, *backend.collectives, placement.shard(), placement.size);
  if (backend.group.within) {
    speeds.within_hosts =
        measure_collectives(world, backend, *backend.group.within, placement.local_rank, placement.local_size);
  }
  speeds.pairs_within_hosts = measure_pairs(world, backend, /*between_hosts=*/false);
  speeds.pairs_between_hosts = measure_pairs(world, backend, /*between_hosts=*/true);
  return speeds;
}

}  // namespace partita
