#pragma once

#include <mpi.h>

#include <cstdint>
#include <span>

namespace partita::mpi {

void check(int status, const char* action);

// A program that holds Partita may end MPI first.
bool is_finalized();

// MPI counts are ints.
int count_of(int64_t bytes);

// A copy of the world's communicator that returns errors in place of aborting.
MPI_Comm duplicate_world();

// Gives the core away while it waits: MPI's own waits spin, which starves other ranks when they outnumber the cores.
void finish(std::span<MPI_Request> requests);

}  // namespace partita::mpi
