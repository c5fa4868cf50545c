#include "comm/mpi/requests.h"

#include <array>
#include <chrono>
#include <limits>
#include <thread>

#include "core/error.h"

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

int count_of(int64_t bytes) {
  if (bytes > std::numeric_limits<int>::max()) throw Error("{} bytes are too many for one MPI message", bytes);
  return static_cast<int>(bytes);
}

MPI_Comm duplicate_world() {
  MPI_Comm copy = MPI_COMM_NULL;
  check(MPI_Comm_dup(MPI_COMM_WORLD, &copy), "copy a communicator");
  check(MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN), "set an error handler");
  return copy;
}

void finish(std::span<MPI_Request> requests) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    int done = 0;
    check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE),
          "finish a collective");
    if (done != 0) return;
    if (std::chrono::steady_clock::now() - start < 20ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(20us);
    }
  }
}

}  // namespace partita::mpi
