#include "comm/mpi/host_values.h"

#include <numeric>

#include "comm/mpi/requests.h"
#include "comm/waiting.h"

namespace partita::mpi {
namespace {

std::vector<std::string> share_at_once(MPI_Comm ranks, const std::string& value, const std::vector<int64_t>& lengths,
                                       int64_t total) {
  const std::vector<int> counts(lengths.begin(), lengths.end());
  std::vector<int> starts(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
  std::string joined(total, '\0');
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Iallgatherv(value.data(), counts[rank_in(ranks)], MPI_BYTE, joined.data(), counts.data(), starts.data(),
                        MPI_BYTE, ranks, &request),
        "share values");
  finish({&request, 1});

  std::vector<std::string> values(counts.size());
  for (size_t rank = 0; rank < values.size(); ++rank) values[rank] = joined.substr(starts[rank], counts[rank]);
  return values;
}

std::vector<std::string> share_in_turn(MPI_Comm ranks, const std::string& value, const std::vector<int64_t>& lengths) {
  std::vector<std::string> values(lengths.size());
  values[rank_in(ranks)] = value;
  for (int rank = 0; rank < std::ssize(values); ++rank) {
    values[rank].resize(lengths[rank]);
    in_messages(lengths[rank], [&](int64_t first, int count) {
      MPI_Request request = MPI_REQUEST_NULL;
      check(MPI_Ibcast(&values[rank][first], count, MPI_BYTE, rank, ranks, &request), "share values");
      finish({&request, 1});
    });
  }
  return values;
}

// Its communicator is left for MPI_Finalize to free, since that is collective.
class PartOfWorld final : public World {
 public:
  PartOfWorld(World& whole, MPI_Comm ranks) : whole_(whole), ranks_(ranks) {}

  Placement placement() const override { return {rank_in(ranks_), size_of_group(ranks_)}; }
  int64_t maximum(int64_t value) override { return mpi::maximum(ranks_, value); }
  [[noreturn]] void abort(const std::string& message) override {
    whole_.abort(message);
    __builtin_unreachable();
  }

 private:
  std::vector<std::string> all_gather_bytes(const std::string& value) override {
    const CollectiveWait waiting(kAgreement);
    return share_values(ranks_, value, share_numbers(ranks_, std::ssize(value)));
  }

  World& whole_;
  MPI_Comm ranks_;
};

}  // namespace

std::vector<int64_t> share_numbers(MPI_Comm ranks, int64_t number) {
  std::vector<int64_t> numbers(size_of_group(ranks));
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Iallgather(&number, 1, MPI_INT64_T, numbers.data(), 1, MPI_INT64_T, ranks, &request), "share numbers");
  finish({&request, 1});
  return numbers;
}

std::vector<std::string> share_values(MPI_Comm ranks, const std::string& value, const std::vector<int64_t>& lengths) {
  const int64_t total = std::reduce(lengths.begin(), lengths.end());
  return total <= kLargestMessage ? share_at_once(ranks, value, lengths, total) : share_in_turn(ranks, value, lengths);
}

int64_t maximum(MPI_Comm ranks, int64_t value) {
  const CollectiveWait waiting(kAgreement);
  int64_t result = 0;
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Iallreduce(&value, &result, 1, MPI_INT64_T, MPI_MAX, ranks, &request), "agree on a value");
  finish({&request, 1});
  return result;
}

std::unique_ptr<World> split_world(World& whole, MPI_Comm ranks, int color) {
  return std::make_unique<PartOfWorld>(whole, split(ranks, color, rank_in(ranks)));
}

}  // namespace partita::mpi
