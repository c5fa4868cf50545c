#pragma once

#include <memory>
#include <string>

#include "core/device.h"
#include "kernels/kernels.h"

namespace partita {

struct CudaBackend {
  std::unique_ptr<Device> device;
  std::unique_ptr<Kernels> kernels;
  void* transfer_stream = nullptr;  // the cudaStream_t behind device->transfer(), for NCCL
  std::string bus_id;               // tells the GPUs of one host apart
};

struct GpuCount {
  int usable = 0;
  std::string why_none;
};

// Safe without a GPU, a driver or a CUDA build.
GpuCount count_gpus();

struct GpuFacts {
  std::string name;
  std::string bus_id;  // as Linux spells it
  int64_t memory = 0;
};

// It makes no context on the GPU.
GpuFacts describe_gpu(int gpu);

struct CudaVersions {
  std::string driver;  // with the latest CUDA that it serves
  std::string runtime;
  std::string cublas;
};

// Throws InputError if cuBLASLt cannot be loaded.
CudaVersions cuda_versions();

CudaBackend make_cuda_backend(int gpu);

}  // namespace partita
