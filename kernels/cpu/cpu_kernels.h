#pragma once

#include <memory>

#include "kernels/kernels.h"

namespace partita {

// Kernels on main memory, run on the calling thread and its OpenMP team.
std::unique_ptr<Kernels> make_cpu_kernels();

// Sizes that team, unless OMP_NUM_THREADS does.
// It holds for the calling thread, whose former count it returns.
int set_cpu_threads(int threads);

}  // namespace partita
