#include "comm/nccl/nccl_collectives.h"

#include <nccl.h>

#include <chrono>
#include <cstdlib>
#include <future>
#include <thread>

#include "comm/nccl/stream_marks.h"
#include "comm/waiting.h"
#include "core/error.h"

namespace partita {
namespace {

using namespace std::chrono_literals;

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(World& world, cudaStream_t stream) : world_(world), stream_(stream), marks_(stream) {
    const Placement placement = world.placement();
    const Waiting waiting("the start of NCCL");
    ncclUniqueId id{};
    if (world.is_root()) check(ncclGetUniqueId(&id));
    world.all_gather(std::string(id.internal, sizeof(id.internal))).front().copy(id.internal, sizeof(id.internal));
    check(ncclCommInitRank(&communicator_, placement.size, id, placement.rank));
    sentry_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
  }

  // NCCL may wait here for the other ranks of the host, and a rank that has failed alone must get to say why.
  ~NcclCollectives() override {
    sentry_ = {};
    std::packaged_task destroy([communicator = communicator_] {
      int gpu = 0;
      ncclCommCuDevice(communicator, &gpu);
      cudaSetDevice(gpu);  // a new thread would open GPU 0
      ncclCommDestroy(communicator);
    });
    const std::future<void> destroyed = destroy.get_future();
    std::thread destroyer(std::move(destroy));
    const bool is_held = std::uncaught_exceptions() > 0 && destroyed.wait_for(10s) == std::future_status::timeout;
    is_held ? destroyer.detach() : destroyer.join();
  }

  void all_gather(std::vector<GatherPart> parts) override {
    enqueue("the all-gather", [&] {
      for (const GatherPart& part : parts) {
        check(ncclAllGather(part.shard, part.whole, part.shard_bytes, ncclChar, communicator_, stream_));
      }
    });
    marks_.leave();
  }

  void reduce_scatter(std::vector<ReducePart> parts) override {
    enqueue("the reduce-scatter", [&] {
      for (const ReducePart& part : parts) {
        check(ncclReduceScatter(part.whole, part.shard, part.count, ncclFloat, ncclSum, communicator_, stream_));
      }
    });
    marks_.leave();
  }

  // A unit's exchanges share one mark, since each mark delays the step.
  void exchange(const Exchange& exchange) override {
    enqueue("the exchange of activations", [&] {
      const auto [sent, stride, received, bytes] = exchange;
      if (stride == 0) return check(ncclAllGather(sent, received, bytes, ncclChar, communicator_, stream_));
      for (int peer = 0; peer < world_.placement().size; ++peer) {
        check(ncclSend(sent + peer * stride, bytes, ncclChar, peer, communicator_, stream_));
        check(ncclRecv(received + peer * bytes, bytes, ncclChar, peer, communicator_, stream_));
      }
    });
  }

  void end_exchanges() override { marks_.leave(); }

 private:
  // The host waits too, whenever NCCL has a connection still to make.
  template <typename Calls>
  void enqueue(const char* collective, Calls calls) {
    const Waiting waiting(collective, unit());
    marks_.enter(collective, unit());
    check(ncclGroupStart());
    calls();
    check(ncclGroupEnd());
  }

  // A link's failure leaves NCCL's kernel spinning, and shows only to one who asks. Between collectives it harms
  // nothing, and may only mean that another rank has finished.
  void watch(const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(20ms)) {
      if (!marks_.look()) continue;
      ncclResult_t status = ncclSuccess;
      check(ncclCommGetAsyncError(communicator_, &status));
      check(status);
    }
  }

  void check(ncclResult_t status) {
    if (status == ncclSuccess || status == ncclInProgress) return;
    // The likeliest cause is a killed rank. mpirun then ends the rest within 2 s, and the launcher names that one.
    std::this_thread::sleep_for(5s);
    world_.abort(fmt::format("NCCL failed {}: {}. {}", own_whereabouts().place, ncclGetErrorString(status),
                             ncclGetLastError(nullptr)));
  }

  World& world_;
  cudaStream_t stream_;
  StreamMarks marks_;
  ncclComm_t communicator_ = nullptr;
  std::jthread sentry_;
};

}  // namespace

std::unique_ptr<Collectives> make_nccl_collectives(World& world, void* stream, bool gpus_are_shared) {
  const Placement placement = world.placement();
  if (gpus_are_shared) {
    setenv("NCCL_HOSTID", fmt::format("partita-rank-{}", placement.rank).c_str(), /*overwrite=*/0);
    if (placement.local_size == placement.size) setenv("NCCL_SOCKET_IFNAME", "lo", /*overwrite=*/0);
  }
  return std::make_unique<NcclCollectives>(world, static_cast<cudaStream_t>(stream));
}

}  // namespace partita
