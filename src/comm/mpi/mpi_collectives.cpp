#include "comm/mpi/mpi_backend.h"
#include "comm/mpi/requests.h"

namespace partita {
namespace {

class MpiCollectives final : public Collectives {
 public:
  explicit MpiCollectives(WorkerStream& stream) : stream_(stream), communicator_(mpi::duplicate_world()) {}
  ~MpiCollectives() override { MPI_Comm_free(&communicator_); }

  void all_gather(std::vector<GatherPart> parts) override {
    stream_.enqueue([communicator = communicator_, parts = std::move(parts)] {
      std::vector<MPI_Request> requests;
      for (const GatherPart& part : parts) {
        const int count = mpi::count_of(part.shard_bytes);
        mpi::check(MPI_Iallgather(part.shard, count, MPI_BYTE, part.whole, count, MPI_BYTE, communicator,
                                  &requests.emplace_back()),
                   "gather weights");
      }
      mpi::finish(requests);
    });
  }

 private:
  WorkerStream& stream_;
  MPI_Comm communicator_;  // its own, since the worker's collectives are not ordered against the main thread's
};

}  // namespace

std::unique_ptr<Collectives> make_mpi_collectives(WorkerStream& stream) {
  return std::make_unique<MpiCollectives>(stream);
}

}  // namespace partita
