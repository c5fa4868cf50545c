#include "comm/mpi/requests.h"

#include <array>
#include <chrono>
#include <thread>

#include "comm/waiting.h"
#include "core/error.h"
#include "core/progress.h"

namespace partita::mpi {

void check(int status, const char* action) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> cause{};
  int length = 0;
  MPI_Error_string(status, cause.data(), &length);
  throw Error("MPI could not {}: {}", action, cause.data());
}

bool is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

MPI_Comm duplicate_world() {
  MPI_Comm copy = MPI_COMM_NULL;
  check(MPI_Comm_dup(MPI_COMM_WORLD, &copy), "copy a communicator");
  check(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN), "set an error handler");
  return copy;
}

MPI_Comm split(MPI_Comm ranks, int color, int key) {
  const CollectiveWait waiting("the forming of groups");
  MPI_Comm part = MPI_COMM_NULL;
  check(MPI_Comm_split(ranks, color, key, &part), "split a communicator");
  check(MPI_Comm_set_errhandler(part, MPI_ERRORS_RETURN), "set an error handler");
  return part;
}

int rank_in(MPI_Comm ranks) {
  int rank = 0;
  MPI_Comm_rank(ranks, &rank);
  return rank;
}

int size_of_group(MPI_Comm ranks) {
  int size = 0;
  MPI_Comm_size(ranks, &size);
  return size;
}

// Yielding answers soonest on a core of one's own. On a shared core each yield gives away a whole time slice, while a
// thread that wakes from a nap runs at once; so after one slow yield, the thread naps for a while.
void finish(std::span<MPI_Request> requests) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point crowded_until;
  const auto start = Clock::now();
  while (true) {
    int done = 0;
    check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
          "finish a collective");
    if (done != 0) return note_progress();
    const auto now = Clock::now();
    if (now - start >= 20ms || now < crowded_until) {
      std::this_thread::sleep_for(20us);
    } else {
      std::this_thread::yield();
      if (Clock::now() - now > 1ms) crowded_until = now + 50ms;
    }
  }
}

}  // namespace partita::mpi
