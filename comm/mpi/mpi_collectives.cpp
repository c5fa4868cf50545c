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
      std::vector<MPI_Request> requests;
      for (const GatherPart& part : parts) {
        if (part.shard_bytes > mpi::kLargestMessage) {
          trade({part.shard, 0, part.whole, part.shard_bytes});
          continue;
        }
        const auto count = static_cast<int>(part.shard_bytes);
        const bool in_place = part.shard == part.whole + rank_ * part.shard_bytes;
        mpi::check(MPI_Iallgather(in_place ? MPI_IN_PLACE : part.shard, count, MPI_BYTE, part.whole, count, MPI_BYTE,
                                  communicator_, &requests.emplace_back()),
                   "gather weights");
      }
      mpi::finish(requests);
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
    trade(exchange);
  }

 private:
  void trade(const Exchange& exchange) {
    mpi::in_messages(exchange.bytes, [&](int64_t first, int count) {
      std::vector<MPI_Request> requests;
      for (int peer = 0; peer < ranks_; ++peer) {
        const std::byte* sent = exchange.sent + peer * exchange.stride + first;
        std::byte* received = exchange.received + peer * exchange.bytes + first;
        if (peer == rank_) {
          if (sent != received) std::copy_n(sent, count, received);
          continue;
        }
        mpi::check(MPI_Irecv(received, count, MPI_BYTE, peer, 0, communicator_, &requests.emplace_back()),
                   "receive values");
        mpi::check(MPI_Isend(sent, count, MPI_BYTE, peer, 0, communicator_, &requests.emplace_back()), "send values");
      }
      mpi::finish(requests);
    });
  }

  // MPI's own reductions choose their order, and copy whole operands. This adds a stretch at a time, in the order of
  // the world's ranks, which does not depend on their hosts.
  void sum(const ReducePart& part, int64_t first, int count) {
    received_.resize(std::max<size_t>(received_.size(), int64_t{count} * ranks_));
    std::vector<MPI_Request> requests;
    for (int peer = 0; peer < ranks_; ++peer) {
      mpi::check(MPI_Irecv(&received_[int64_t{peer} * count], count, MPI_FLOAT, order_[peer], 0, communicator_,
                           &requests.emplace_back()),
                 "receive gradients");
      mpi::check(MPI_Isend(part.whole + peer * part.count + first, count, MPI_FLOAT, peer, 0, communicator_,
                           &requests.emplace_back()),
                 "send gradients");
    }
    mpi::finish(requests);
    float* sums = part.shard + first;
    std::copy_n(received_.data(), count, sums);
    for (int peer = 1; peer < ranks_; ++peer) {
      std::transform(sums, sums + count, &received_[int64_t{peer} * count], sums, std::plus<>());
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
