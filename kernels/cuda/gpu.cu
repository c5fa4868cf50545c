#include "kernels/cuda/queue.h"

namespace partita::cuda {
namespace {

// Never launched. The driver picks its code as it does every kernel's, which may be that of an older architecture.
__global__ void sample_kernel() {}

}  // namespace

Gpu describe_gpu() {
  int gpu = 0;
  int multiprocessors = 0;
  cudaFuncAttributes loaded{};
  check(cudaGetDevice(&gpu), "identify the GPU");
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, gpu), "read the GPU's properties");
  check(cudaFuncGetAttributes(&loaded, sample_kernel), "load kernels for this GPU");
  return {multiprocessors, loaded.ptxVersion};
}

}  // namespace partita::cuda
