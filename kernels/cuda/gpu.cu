#include <dlfcn.h>

#include "kernels/cuda/queue.h"

namespace partita::cuda {
namespace {

// Never launched. The driver picks its code as it does every kernel's, which may be that of an older architecture.
__global__ void sample_kernel() {}

}  // namespace

void* driver_function(const char* name) {
  void* const function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
  if (function == nullptr) check(cudaErrorInsufficientDriver, "find a function of its driver");
  return function;
}

Gpu describe_gpu() {
  int gpu = 0;
  int multiprocessors = 0;
  int shared_bytes = 0;
  cudaFuncAttributes loaded{};
  check(cudaGetDevice(&gpu), "identify the GPU");
  check(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, gpu), "read the GPU's properties");
  check(cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, gpu),
        "read the GPU's properties");
  check(cudaFuncGetAttributes(&loaded, sample_kernel), "load kernels for this GPU");
  return {multiprocessors, loaded.ptxVersion, static_cast<size_t>(shared_bytes)};
}

}  // namespace partita::cuda
