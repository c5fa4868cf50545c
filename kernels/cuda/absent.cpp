#include "core/error.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/training_kernels.h"

namespace partita {

GpuCount count_gpus() { return {0, "this program was built without CUDA"}; }

GpuFacts describe_gpu(int /*gpu*/) { return {}; }

CudaVersions cuda_versions() { return {}; }

CudaBackend make_cuda_backend(int /*gpu*/) { throw InputError("{}", count_gpus().why_none); }

std::unique_ptr<TrainingKernels> make_cuda_training_kernels(Device& /*device*/) {
  throw InputError("{}", count_gpus().why_none);
}

}  // namespace partita
