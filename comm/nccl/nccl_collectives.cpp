#include "comm/nccl/nccl_collectives.h"

#include <nccl.h>

#include <chrono>
#include <cstdlib>
#include <map>
#include <thread>

#include "comm/agreement.h"
#include "comm/nccl/stream_marks.h"
#include "comm/waiting.h"
#include "core/error.h"
#include "core/shared_library.h"

namespace partita {
namespace {

using namespace std::chrono_literals;

struct Nccl {
  SharedLibrary library{fmt::format("libnccl.so.{}", NCCL_MAJOR)};
  PARTITA_LOADED(ncclAllGather);
  PARTITA_LOADED(ncclCommDestroy);
  PARTITA_LOADED(ncclCommGetAsyncError);
  PARTITA_LOADED(ncclCommInitRank);
  PARTITA_LOADED(ncclGetErrorString);
  PARTITA_LOADED(ncclGetLastError);
  PARTITA_LOADED(ncclGetUniqueId);
  PARTITA_LOADED(ncclGetVersion);
  PARTITA_LOADED(ncclGroupEnd);
  PARTITA_LOADED(ncclGroupStart);
  PARTITA_LOADED(ncclRecv);
  PARTITA_LOADED(ncclReduceScatter);
  PARTITA_LOADED(ncclSend);
};

// It is never destroyed, since ranks may leave NCCL while the process exits.
const Nccl& nccl() {
  static const Nccl* const functions = new Nccl;
  return *functions;
}

void check(ncclResult_t status, World& world) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  // The likeliest cause is a killed rank. mpirun then ends the rest within 2 s, and the launcher names that one.
  std::this_thread::sleep_for(5s);
  world.abort(fmt::format("NCCL failed {}: {}. {}", own_whereabouts().place, nccl().ncclGetErrorString(status),
                          nccl().ncclGetLastError(nullptr)));
}

struct Communicator {
  int gpu = 0;
  int rank = 0;
  int size = 1;
  ncclComm_t handle = nullptr;
  std::map<RankSplit, std::shared_ptr<Communicator>> parts;  // those that have been made, for later Trainers too
};

World* world_to_leave = nullptr;

// Collective over the whole world. Destroying it is collective too, so that waits until the ranks leave the world.
std::shared_ptr<Communicator> open_communicator(World& world, int gpu, RankSplit how) {
  const CollectiveWait waiting("the start of NCCL");
  const Placement placement = world.placement();
  const int part = how.part_of(placement.shard());
  auto communicator = std::make_shared<Communicator>(
      Communicator{gpu, how.place_of(placement.shard()), how.size_among(placement.size)});
  ncclUniqueId id{};
  if (communicator->rank == 0) check(nccl().ncclGetUniqueId(&id), world);
  const std::pair offer{communicator->rank == 0 ? part : -1, std::string(id.internal, sizeof(id.internal))};
  for (const auto& [their_part, their_id] : world.all_gather(offer)) {
    if (their_part == part) their_id.copy(id.internal, sizeof(id.internal));
  }
  check(nccl().ncclCommInitRank(&communicator->handle, communicator->size, id, communicator->rank), world);

  world.at_leaving([&world, communicator, owners = how == RankSplit() ? 1 : 2] {
    world_to_leave = nullptr;
    const CollectiveWait ending("the end of NCCL");
    // NCCL would wait for the graphs of a Trainer that a program has never destroyed.
    if (world.maximum(communicator.use_count()) > owners) return;
    cudaSetDevice(communicator->gpu);
    nccl().ncclCommDestroy(communicator->handle);
  });
  // A library's world is older than CUDA's runtime, and would be destroyed after it.
  world_to_leave = &world;
  std::atexit([] {
    if (world_to_leave != nullptr) world_to_leave->leave();
  });
  return communicator;
}

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(World& world, Device& device, cudaStream_t stream, std::shared_ptr<Communicator> shared)
      : world_(world),
        device_(device),
        stream_(stream),
        marks_(stream),
        shared_(std::move(shared)),
        communicator_(shared_->handle),
        sentry_([this](const std::stop_token& stop) { watch(stop); }) {}

  // NCCL takes an algorithm's buffers when a collective's size first calls for it, and those between two ranks, for all
  // channels, at their first send.
  void connect(bool exchanges) {
    constexpr int64_t kLargestBytes = int64_t{1} << 26;
    const CollectiveWait waiting("the start of NCCL");
    const Buffer buffer = device_.allocate(kLargestBytes);
    for (int64_t count = kLargestBytes / size_of(DType::f32) / shared_->size; count > 0; count /= 16) {
      const int64_t bytes = count * size_of(DType::f32);
      std::byte* const shard = buffer.get() + shared_->rank * bytes;
      all_gather({{shard, buffer.get(), bytes}});
      reduce_scatter({{reinterpret_cast<float*>(buffer.get()), reinterpret_cast<float*>(shard), count}});
    }
    if (exchanges) exchange({buffer.get(), Device::kAlignment, buffer.get() + kLargestBytes / 2, Device::kAlignment});
    end_exchanges();
    device_.transfer().synchronize();
  }

  // Runs of neighbours only share weights.
  std::unique_ptr<Collectives> split(RankSplit how) override {
    std::shared_ptr<Communicator>& part = shared_->parts[how];
    const bool is_new = !part;
    if (is_new) part = open_communicator(world_, shared_->gpu, how);
    auto collectives = std::make_unique<NcclCollectives>(world_, device_, stream_, part);
    if (is_new) collectives->connect(/*exchanges=*/!how.in_runs);
    return collectives;
  }

  void all_gather(std::vector<GatherPart> parts) override {
    enqueue("the all-gather", [&] {
      for (const GatherPart& part : parts) {
        check(nccl().ncclAllGather(part.shard, part.whole, part.shard_bytes, ncclChar, communicator_, stream_));
      }
    });
    marks_.leave();
  }

  void reduce_scatter(std::vector<ReducePart> parts) override {
    enqueue("the reduce-scatter", [&] {
      for (const ReducePart& part : parts) {
        check(nccl().ncclReduceScatter(part.whole, part.shard, part.count, ncclFloat, ncclSum, communicator_, stream_));
      }
    });
    marks_.leave();
  }

  // A unit's exchanges share one mark, since each mark delays the step.
  void exchange(const Exchange& exchange) override {
    enqueue("the exchange of activations", [&] {
      const auto [sent, stride, received, bytes] = exchange;
      if (stride == 0) return check(nccl().ncclAllGather(sent, received, bytes, ncclChar, communicator_, stream_));
      for (int peer = 0; peer < shared_->size; ++peer)
        start_swap(peer, sent + peer * stride, received + peer * bytes, bytes);
    });
  }

  void end_exchanges() override { marks_.leave(); }

  void swap_with(int partner, const std::byte* sent, std::byte* received, int64_t bytes) override {
    enqueue("the test of a link", [&] { start_swap(partner, sent, received, bytes); });
    marks_.leave();
  }

 private:
  void start_swap(int peer, const std::byte* sent, std::byte* received, int64_t bytes) {
    check(nccl().ncclSend(sent, bytes, ncclChar, peer, communicator_, stream_));
    check(nccl().ncclRecv(received, bytes, ncclChar, peer, communicator_, stream_));
  }

  // The host waits too, whenever NCCL has a connection still to make.
  template <typename Calls>
  void enqueue(const char* collective, Calls calls) {
    const CollectiveWait waiting(collective, unit());
    marks_.enter(collective, unit());
    check(nccl().ncclGroupStart());
    calls();
    check(nccl().ncclGroupEnd());
  }

  // A link's failure leaves NCCL's kernel spinning, and shows only to one who asks. Between collectives it harms
  // nothing, and may only mean that another rank has finished.
  void watch(const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(20ms)) {
      if (!marks_.look()) continue;
      ncclResult_t status = ncclSuccess;
      check(nccl().ncclCommGetAsyncError(communicator_, &status));
      check(status);
    }
  }

  void check(ncclResult_t status) { partita::check(status, world_); }

  World& world_;
  Device& device_;
  cudaStream_t stream_;
  StreamMarks marks_;
  std::shared_ptr<Communicator> shared_;
  ncclComm_t communicator_;
  std::jthread sentry_;
};

}  // namespace

std::string nccl_version() {
  int code = 0;
  nccl().ncclGetVersion(&code);
  return fmt::format("{}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

std::unique_ptr<Collectives> make_nccl_collectives(World& world, Device& device, void* stream, bool gpus_are_shared) {
  check_together(world, nccl);
  const Placement placement = world.placement();
  if (gpus_are_shared) {
    setenv("NCCL_HOSTID", fmt::format("partita-rank-{}", placement.rank).c_str(), /*overwrite=*/0);
    if (placement.local_size == placement.size) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  }
  // It connects every algorithm as it starts, whichever sizes come later, unless other code here has started it first.
  setenv("NCCL_RUNTIME_CONNECT", "0", /*overwrite=*/0);

  // A program's Trainers share one communicator, whose buffers take gibibytes. Their calls take turns.
  static std::weak_ptr<Communicator> latest;
  std::shared_ptr<Communicator> communicator = latest.lock();
  int gpu = 0;
  cudaGetDevice(&gpu);
  const bool is_new = world.maximum(communicator && communicator->gpu == gpu ? 0 : 1) != 0;
  if (is_new) latest = communicator = open_communicator(world, gpu, {});
  auto collectives = std::make_unique<NcclCollectives>(world, device, static_cast<cudaStream_t>(stream), communicator);
  if (is_new) collectives->connect(/*exchanges=*/true);
  return collectives;
}

}  // namespace partita
