#include "comm/nccl/nccl_collectives.h"

#include <nccl.h>

#include <cstdlib>

#include "core/error.h"

namespace partita {
namespace {

void check(ncclResult_t status, const char* action) {
  if (status == ncclSuccess) return;
  throw Error("NCCL could not {}: {}. {}", action, ncclGetErrorString(status), ncclGetLastError(nullptr));
}

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(World& world, cudaStream_t stream) : stream_(stream), ranks_(world.placement().size) {
    ncclUniqueId id{};
    if (world.is_root()) check(ncclGetUniqueId(&id), "make an id");
    world.all_gather(std::string(id.internal, sizeof(id.internal))).front().copy(id.internal, sizeof(id.internal));
    check(ncclCommInitRank(&communicator_, ranks_, id, world.placement().rank), "connect the ranks");
  }
  ~NcclCollectives() override { ncclCommDestroy(communicator_); }

  void all_gather(std::vector<GatherPart> parts) override {
    check(ncclGroupStart(), "start a group");
    for (const GatherPart& part : parts) {
      check(ncclAllGather(part.shard, part.whole, part.shard_bytes, ncclChar, communicator_, stream_),
            "gather weights");
    }
    check(ncclGroupEnd(), "gather weights");
  }

  void reduce_scatter(std::vector<ReducePart> parts) override {
    check(ncclGroupStart(), "start a group");
    for (const ReducePart& part : parts) {
      check(ncclReduceScatter(part.whole, part.shard, part.count, ncclFloat, ncclSum, communicator_, stream_),
            "sum gradients");
    }
    check(ncclGroupEnd(), "sum gradients");
  }

  void exchange(const Exchange& exchange) override {
    const auto [sent, stride, received, bytes] = exchange;
    if (stride == 0)
      return check(ncclAllGather(sent, received, bytes, ncclChar, communicator_, stream_), "share inputs");
    check(ncclGroupStart(), "start a group");
    for (int peer = 0; peer < ranks_; ++peer) {
      check(ncclSend(sent + peer * stride, bytes, ncclChar, peer, communicator_, stream_), "send activations");
      check(ncclRecv(received + peer * bytes, bytes, ncclChar, peer, communicator_, stream_), "receive activations");
    }
    check(ncclGroupEnd(), "exchange activations");
  }

 private:
  cudaStream_t stream_;
  int ranks_;
  ncclComm_t communicator_ = nullptr;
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
