#pragma once

#include <mpi.h>

#include <algorithm>
#include <cstdint>
#include <span>

namespace partita::mpi {

// Throws an Error that names `action`, unless `status` is MPI_SUCCESS.
void check(int status, const char* action);

// Whether MPI has ended, as it may first in a program that uses Partita as a library.
bool is_finalized();

// MPI's counts and offsets are ints, so more than this goes in several messages. Each one that arrives is progress.
constexpr int64_t kLargestMessage = int64_t{1} << 24;

// Calls `move(first, count)` for each message of a transfer of `bytes`.
template <typename Move>
void in_messages(int64_t bytes, Move move) {
  for (int64_t first = 0; first < bytes; first += kLargestMessage) {
    move(first, static_cast<int>(std::min(bytes - first, kLargestMessage)));
  }
}

// A copy of the world's communicator that returns errors in place of aborting.
MPI_Comm duplicate_world();
// The same for the ranks that give one `color`, in the order of their `key`.
MPI_Comm split(MPI_Comm ranks, int color, int key);

int rank_in(MPI_Comm ranks);
int size_of_group(MPI_Comm ranks);

// MPI_Waitall that gives the core away. MPI's own waits spin, which starves other ranks when they outnumber the cores.
void finish(std::span<MPI_Request> requests);

}  // namespace partita::mpi
