#include <algorithm>
#include <functional>
#include <numeric>

#include "comm/mpi/host_values.h"
#include "comm/mpi/mpi_backend.h"
#include "comm/mpi/requests.h"
#include "comm/waiting.h"

namespace partita {
namespace {

class MpiCollectives final : public Collectives {
 public:
  MpiCollectives(WorkerStream& stream, MPI_Comm ranks) : stream_(stream), communicator_(ranks) {
    const std::vector<int64_t> in_world = mpi::share_numbers(ranks, mpi::rank_in(MPI_COMM_WORLD));
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [&](int rank) { return in_world[rank]; });
  }

  std::unique_ptr<Collectives> split(RankSplit how) override {
    stream_.synchronize();
    return std::make_unique<MpiCollectives>(stream_, mpi::split(communicator_, how.part_of(rank_), rank_));
  }

  void all_gather(std::vector<GatherPart> parts) override {
    stream_.call([this, parts = std::move(parts), unit = unit()] {
      const CollectiveWait waiting("the all-gather", unit);
      std::vector<Swap> swaps;
      for (const GatherPart& part : parts) add_swaps({part.shard, 0, part.whole, part.shard_bytes}, swaps);
      run(swaps);
    });
  }

  void reduce_scatter(std::vector<ReducePart> parts) override {
    stream_.call([this, parts = std::move(parts), unit = unit()] {
      const CollectiveWait waiting("the reduce-scatter", unit);
      constexpr int64_t kReceivedValues = int64_t{1} << 21;
      const int64_t most = ceil_div(kReceivedValues, ranks_);
      for (const ReducePart& part : parts) {
        for (int64_t first = 0; first < part.count; first += most) {
          sum(part, first, static_cast<int>(std::min(most, part.count - first)));
        }
      }
    });
  }

  // On the calling thread: handing it to the worker and back would take longer than the messages do.
  void exchange(const Exchange& exchange) override {
    stream_.synchronize();
    const CollectiveWait waiting("the exchange of activations", unit());
    std::vector<Swap> swaps;
    add_swaps(exchange, swaps);
    run(swaps);
  }

  void swap_with(int partner, const std::byte* sent, std::byte* received, int64_t bytes) override {
    stream_.call([=, this] {
      const CollectiveWait waiting("the test of a link");
      run({{partner, sent, received, bytes}});
    });
  }

 private:
  struct Swap {
    int peer;
    const std::byte* sent;
    std::byte* received;
    int64_t bytes;
  };

  // This rank's own share is copied at once. The peers begin with the next rank, so that no rank is everyone's first.
  void add_swaps(const Exchange& exchange, std::vector<Swap>& swaps) const {
    for (int turn = 0; turn < ranks_; ++turn) {
      const int peer = (rank_ + turn) % ranks_;
      const Swap swap{peer, exchange.sent + peer * exchange.stride, exchange.received + peer * exchange.bytes,
                      exchange.bytes};
      if (peer != rank_) {
        swaps.push_back(swap);
      } else if (swap.sent != swap.received) {
        std::copy_n(swap.sent, swap.bytes, swap.received);
      }
    }
  }

  // All sends start before any receive. A large message waits for its receiver's go-ahead, and a peer that got that
  // first would fill the link before giving its own: the two directions would then take turns. MPI's own all-gather
  // starts with the receives.
  void run(const std::vector<Swap>& swaps) {
    int64_t longest = 0;
    for (const Swap& swap : swaps) longest = std::max(longest, swap.bytes);
    mpi::in_messages(longest, [&](int64_t first, int most) {
      std::vector<MPI_Request> requests;
      for (const bool sends : {true, false}) {
        for (const Swap& swap : swaps) {
          const auto count = static_cast<int>(std::clamp<int64_t>(swap.bytes - first, 0, most));
          if (count == 0) continue;
          MPI_Request* const request = &requests.emplace_back();
          mpi::check(sends ? MPI_Isend(swap.sent + first, count, MPI_BYTE, swap.peer, 0, communicator_, request)
                           : MPI_Irecv(swap.received + first, count, MPI_BYTE, swap.peer, 0, communicator_, request),
                     "exchange values");
        }
      }
      mpi::finish(requests);
    });
  }

  // MPI's own reductions choose their order, and copy whole operands. This adds a stretch at a time, in the order of
  // the world's ranks, which does not depend on their hosts.
  void sum(const ReducePart& part, int64_t first, int count) {
    received_.resize(std::max<size_t>(received_.size(), int64_t{count} * ranks_));
    const int64_t value_bytes = size_of(DType::f32);
    std::vector<Swap> swaps;
    add_swaps({reinterpret_cast<const std::byte*>(part.whole + first), part.count * value_bytes,
               reinterpret_cast<std::byte*>(received_.data()), count * value_bytes},
              swaps);
    run(swaps);
    float* sums = part.shard + first;
    std::copy_n(&received_[int64_t{order_[0]} * count], count, sums);
    for (int turn = 1; turn < ranks_; ++turn) {
      std::transform(sums, sums + count, &received_[int64_t{order_[turn]} * count], sums, std::plus<>());
    }
  }

  WorkerStream& stream_;
  // Its own, since the worker's collectives are not ordered against the main thread's. It is left for MPI_Finalize to
  // free: that is collective, and ranks drop their Trainers in any order.
  MPI_Comm communicator_;
  int rank_ = mpi::rank_in(communicator_);
  int ranks_ = mpi::size_of_group(communicator_);
  std::vector<int> order_ = std::vector<int>(ranks_);  // its ranks, in the world's order
  std::vector<float> received_;
};

}  // namespace

std::unique_ptr<Collectives> make_mpi_collectives(WorkerStream& stream, const Placement& placement) {
  return std::make_unique<MpiCollectives>(stream, mpi::split(MPI_COMM_WORLD, 0, placement.shard()));
}

}  // namespace partita
