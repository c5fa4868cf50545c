#pragma once

#include <memory>

#include "kernels/training_kernels.h"

namespace partita {

// On main memory, run on the calling thread and its OpenMP team.
std::unique_ptr<TrainingKernels> make_cpu_training_kernels();

}  // namespace partita
