#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "comm/mpi/mpi_backend.h"
#include "comm/mpi/requests.h"
#include "core/error.h"

namespace partita {
namespace {

using namespace std::chrono_literals;

// A failing rank sends its message to rank 0, where a watcher prints the first one and ends the job. The other
// ranks may be inside a collective, so they cannot be asked to agree.
class MpiWorld final : public World {
 public:
  MpiWorld() {
    int provided = 0;
    MPI_Initialized(&is_guest_);
    mpi::check(is_guest_ != 0 ? MPI_Query_thread(&provided)
                              : MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided),
               "start");
    if (provided < MPI_THREAD_MULTIPLE) {
      throw Error("MPI was {} without MPI_THREAD_MULTIPLE", is_guest_ != 0 ? "initialised" : "built");
    }
    control_ = mpi::duplicate_world();
    alarms_ = mpi::duplicate_world();
    MPI_Comm_rank(control_, &placement_.rank);
    MPI_Comm_size(control_, &placement_.size);
    MPI_Comm host = MPI_COMM_NULL;
    mpi::check(MPI_Comm_split_type(control_, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host), "group ranks by host");
    MPI_Comm_rank(host, &placement_.local_rank);
    MPI_Comm_size(host, &placement_.local_size);
    placement_.first_local_rank = placement_.rank;
    MPI_Bcast(&placement_.first_local_rank, 1, MPI_INT, 0, host);
    MPI_Comm_free(&host);
    if (placement_.rank == 0) watcher_ = std::thread([this] { watch(); });

    // Whoever calls MPI_Finalize, it first deletes this attribute, while MPI still works.
    const auto on_deletion = [](MPI_Comm /*self*/, int /*key*/, void* world, void* /*state*/) {
      static_cast<MpiWorld*>(world)->leave();
      return MPI_SUCCESS;
    };
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_deletion, &key_, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key_, this);
  }

  ~MpiWorld() override {
    if (mpi::is_finalized()) return;
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    if (is_guest_ == 0) MPI_Finalize();
  }

  Placement placement() const override { return placement_; }

  std::vector<std::string> all_gather(const std::string& value) override {
    const int length = mpi::count_of(static_cast<int64_t>(value.size()));
    const std::vector<int> lengths = share_lengths(length);
    std::vector<int> starts;
    int64_t total = 0;
    for (const int each : lengths) {
      starts.push_back(mpi::count_of(total));
      total += each;
    }
    std::string joined(total, '\0');
    MPI_Request request = MPI_REQUEST_NULL;
    mpi::check(MPI_Iallgatherv(value.data(), length, MPI_BYTE, joined.data(), lengths.data(), starts.data(), MPI_BYTE,
                               control_, &request),
               "share values");
    mpi::finish({&request, 1});

    std::vector<std::string> values(placement_.size);
    for (int rank = 0; rank < placement_.size; ++rank) values[rank] = joined.substr(starts[rank], lengths[rank]);
    return values;
  }

  int64_t maximum(int64_t value) override {
    int64_t result = 0;
    MPI_Request request = MPI_REQUEST_NULL;
    mpi::check(MPI_Iallreduce(&value, &result, 1, MPI_INT64_T, MPI_MAX, control_, &request), "agree on a value");
    mpi::finish({&request, 1});
    return result;
  }

  [[noreturn]] void abort(const std::string& message) override {
    const std::string labelled = fmt::format("{}: {}", name_rank(placement_), message);
    if (placement_.rank != 0) {
      log_error(labelled);
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Isend(labelled.data(), static_cast<int>(labelled.size()), MPI_BYTE, 0, 0, alarms_, &request);
      for (int wait = 0, sent = 0; wait < 1000; ++wait) {
        MPI_Test(&request, &sent, MPI_STATUS_IGNORE);
        std::this_thread::sleep_for(10ms);
      }
    }
    end_job(labelled);  // on another rank, only if rank 0 has stopped answering
  }

 private:
  static constexpr int kLeaving = -1;

  // A rank that leaves takes part too, so that one which waits for it ends the job and does not hang.
  std::vector<int> share_lengths(int length) {
    std::vector<int> lengths(placement_.size);
    MPI_Request request = MPI_REQUEST_NULL;
    mpi::check(MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, control_, &request), "share lengths");
    mpi::finish({&request, 1});
    const auto leaver = std::ranges::find(lengths, kLeaving);
    const auto waiter = std::ranges::find_if(lengths, [](int each) { return each != kLeaving; });
    if (leaver == lengths.end() || waiter == lengths.end()) return lengths;
    abort(fmt::format("rank {} has ended, and rank {} still waits for it; every rank must make the same calls",
                      leaver - lengths.begin(), waiter - lengths.begin()));
  }

  // The watcher stays until every rank is here, and so can no longer fail.
  void leave() {
    share_lengths(kLeaving);
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    closed_.notify_one();
    if (watcher_.joinable()) watcher_.join();
  }

  void watch() {
    std::unique_lock lock(mutex_);
    while (!closed_.wait_for(lock, 50ms, [this] { return closing_; })) {
      int arrived = 0;
      MPI_Status status{};
      MPI_Iprobe(MPI_ANY_SOURCE, 0, alarms_, &arrived, &status);
      if (arrived == 0) continue;
      int length = 0;
      MPI_Get_count(&status, MPI_BYTE, &length);
      std::string message(length, '\0');
      MPI_Recv(message.data(), length, MPI_BYTE, status.MPI_SOURCE, 0, alarms_, MPI_STATUS_IGNORE);
      end_job(message);
    }
  }

  // mpirun ends the other ranks when one exits with a failure. MPI_Abort would add a message of its own.
  [[noreturn]] void end_job(const std::string& message) {
    last_word_.lock();
    print_error(message);
    std::_Exit(1);
  }

  int is_guest_ = 0;  // the program initialised MPI
  int key_ = MPI_KEYVAL_INVALID;
  Placement placement_;
  MPI_Comm control_ = MPI_COMM_NULL;
  MPI_Comm alarms_ = MPI_COMM_NULL;
  std::mutex mutex_;
  std::mutex last_word_;
  std::condition_variable closed_;
  bool closing_ = false;
  std::thread watcher_;
};

}  // namespace

bool started_by_mpirun() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }

std::unique_ptr<World> make_mpi_world() { return std::make_unique<MpiWorld>(); }

}  // namespace partita
