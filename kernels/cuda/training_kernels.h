#pragma once

#include <memory>

#include "core/device.h"
#include "kernels/training_kernels.h"

namespace partita {

// `device` is a CudaBackend's, and outlives the result.
std::unique_ptr<TrainingKernels> make_cuda_training_kernels(Device& device);

}  // namespace partita
