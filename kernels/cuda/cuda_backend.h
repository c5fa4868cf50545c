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

CudaBackend make_cuda_backend(int gpu);

}  // namespace partita
