#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <set>
#include <thread>
#include <utility>

#include "comm/launcher_line.h"
#include "comm/mpi/control_channel.h"
#include "comm/mpi/host_values.h"
#include "comm/mpi/mpi_backend.h"
#include "comm/mpi/requests.h"
#include "comm/waiting.h"
#include "core/error.h"

namespace partita {
namespace {

using namespace std::chrono_literals;

Placement find_placement(MPI_Comm ranks) {
  MPI_Comm host = MPI_COMM_NULL;
  mpi::check(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host), "group ranks by host");
  const int rank = mpi::rank_in(ranks);
  Placement own{rank, mpi::size_of_group(ranks), mpi::rank_in(host), mpi::size_of_group(host), rank};
  MPI_Bcast(&own.first_local_rank, 1, MPI_INT, 0, host);
  MPI_Comm_free(&host);

  const std::vector<int64_t> firsts = mpi::share_numbers(ranks, own.first_local_rank);
  const std::set<int64_t> hosts(firsts.begin(), firsts.end());
  if (mpi::maximum(ranks, own.local_size) * std::ssize(hosts) == own.size)
    own.host = static_cast<int>(std::distance(hosts.begin(), hosts.find(own.first_local_rank)));
  return own;
}

// A failing rank sends its message to rank 0, whose watchdog prints the first one and ends the job. The other
// ranks may be inside a collective, so they cannot be asked to agree.
class MpiWorld final : public World {
 public:
  MpiWorld() {
    const CollectiveWait waiting("the start of MPI");
    int provided = 0;
    MPI_Initialized(&is_guest_);
    mpi::check(is_guest_ != 0 ? MPI_Query_thread(&provided)
                              : MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided),
               "start");
    if (provided < MPI_THREAD_MULTIPLE) {
      throw Error("MPI was {} without MPI_THREAD_MULTIPLE", is_guest_ != 0 ? "initialised" : "built");
    }
    control_ = mpi::duplicate_world();
    placement_ = find_placement(control_);
    channel_ = std::make_unique<mpi::ControlChannel>(placement_, watchdog_);
    is_connected_ = true;
    if (placement_.rank == 0) tell_launcher({LauncherNote::Kind::begun});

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
    const CollectiveWait waiting("the end of MPI");
    if (is_guest_ == 0) MPI_Finalize();
  }

  Placement placement() const override { return placement_; }

  std::vector<std::string> all_gather_bytes(const std::string& value) override {
    const CollectiveWait waiting(mpi::kAgreement);
    return mpi::share_values(control_, value, share_lengths(std::ssize(value)));
  }

  int64_t maximum(int64_t value) override { return mpi::maximum(control_, value); }
  std::unique_ptr<World> split(int color) override { return mpi::split_world(*this, control_, color); }

  void set_timeout(double seconds) override {
    watchdog_.with_detector([&](HangDetector& detector) { detector.set_timeout(seconds); });
  }

  void answer_with(const Answer& answer) override { channel_->answer_with(answer); }
  std::string ask_root(const std::string& question) override { return channel_->ask_root(question); }

  // The control channel stays until every rank is here, and so can no longer fail. That wait is not timed, since a
  // program may go on with work of its own on one rank.
  void leave() override {
    if (std::exchange(has_left_, true)) return;
    const Polling polling;
    share_lengths(kLeaving);
    const Activity activity("at its end");
    for (auto close = closers_.rbegin(); close != closers_.rend(); ++close) (*close)();
    channel_->close();
    if (placement_.rank == 0) tell_launcher({LauncherNote::Kind::finished});
  }

  void at_leaving(const std::function<void()>& close) override { closers_.push_back(close); }

  [[noreturn]] void abort(const std::string& message) override {
    // It may quote a user's code, and crosses the network.
    const std::string labelled = fmt::format("{}: {}", name_rank(placement_), mask_secrets(message));
    if (placement_.rank != 0) {
      log_error(labelled);
      channel_->raise_alarm(labelled);
    }
    watchdog_.give_up(labelled, placement_.rank == 0 ? 0 : 10);  // on another rank, if rank 0 does not answer
    while (true) std::this_thread::sleep_for(1s);
  }

 private:
  static constexpr int64_t kLeaving = -1;

  // A rank that leaves takes part too, so that one which waits for it ends the job and does not hang.
  std::vector<int64_t> share_lengths(int64_t length) {
    std::vector<int64_t> lengths = mpi::share_numbers(control_, length);
    const auto leaver = std::ranges::find(lengths, kLeaving);
    const auto waiter = std::ranges::find_if(lengths, [](int64_t each) { return each != kLeaving; });
    if (leaver == lengths.end() || waiter == lengths.end()) return lengths;
    abort(fmt::format("rank {} has ended, and rank {} still waits for it; every rank must make the same calls",
                      leaver - lengths.begin(), waiter - lengths.begin()));
  }

  // MPI_Abort would add a message of its own.
  [[noreturn]] void end_job(const std::string& message) {
    print_error(message);
    tell_launcher({LauncherNote::Kind::failed});
    if (is_connected_) channel_->dismiss_others();
    std::_Exit(1);
  }

  static int announced_rank() {
    const char* rank = std::getenv("PMIX_RANK");
    return rank != nullptr ? std::atoi(rank) : 0;
  }

  int is_guest_ = 0;  // the program initialised MPI
  int key_ = MPI_KEYVAL_INVALID;
  Placement placement_;
  MPI_Comm control_ = MPI_COMM_NULL;
  std::unique_ptr<mpi::ControlChannel> channel_;
  std::vector<std::function<void()>> closers_;
  bool has_left_ = false;
  std::atomic<bool> is_connected_ = false;
  Watchdog watchdog_{announced_rank(), /*answers_launcher=*/announced_rank() == 0,
                     [this](const std::string& message) { end_job(message); }};
};

}  // namespace

bool started_by_mpirun() { return std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr; }

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return {text.data(), std::strcspn(text.data(), ",\n")};
}

std::unique_ptr<World> make_mpi_world() { return std::make_unique<MpiWorld>(); }

}  // namespace partita
