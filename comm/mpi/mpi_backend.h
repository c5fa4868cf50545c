#pragma once

#include <memory>

#include "comm/collectives.h"
#include "comm/world.h"
#include "core/host_device.h"

namespace partita {

// Whether mpirun started this process.
bool started_by_mpirun();

// As "Open MPI v4.1.4". MPI need not be initialised.
std::string mpi_version();

// Initialises MPI, and finalises it when destroyed, unless the program has initialised it.
std::unique_ptr<World> make_mpi_world();

// Collectives for CPU ranks. They run on `stream`'s thread, and so overlap compute. Making them is collective, and
// needs a live MPI world.
std::unique_ptr<Collectives> make_mpi_collectives(WorkerStream& stream, const Placement& placement);

}  // namespace partita
