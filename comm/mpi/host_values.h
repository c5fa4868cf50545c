#pragma once

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "comm/world.h"

// World's exchanges, on any communicator.
namespace partita::mpi {

constexpr const char* kAgreement = "an agreement of the ranks";

std::vector<int64_t> share_numbers(MPI_Comm ranks, int64_t number);
// Every rank's `value`, once their lengths are shared.
std::vector<std::string> share_values(MPI_Comm ranks, const std::string& value, const std::vector<int64_t>& lengths);
int64_t maximum(MPI_Comm ranks, int64_t value);

// As World::split. `ranks` are those of `whole`.
std::unique_ptr<World> split_world(World& whole, MPI_Comm ranks, int color);

}  // namespace partita::mpi
