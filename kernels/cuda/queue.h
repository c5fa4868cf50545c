#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace partita::cuda {

// Throws Error naming `action` unless `status` is success.
void check(cudaError_t status, const char* action);

// A function that only the driver's library has. That is loaded late, since the program must also start without it.
void* driver_function(const char* name);

// What the GPU is, as far as the code that was loaded for it can tell.
struct Gpu {
  int64_t multiprocessors = 0;
  int architecture = 0;     // 75 for Turing, 80 for Ampere and Ada, 90 for Hopper
  size_t shared_bytes = 0;  // the most that a block may have

  bool overlaps_kernels() const { return architecture >= 90; }
  bool has_wgmma() const { return architecture == 90; }
  bool copies_in_background() const { return architecture >= 80; }
  bool has_bf16() const { return architecture >= 80; }
};

// Of the calling thread's current GPU.
Gpu describe_gpu();

// A stream, and whether its next kernel may start before the previous one ends (programmatic dependent launch).
//
// Such a kernel reads only weights until it calls `await_predecessor`. A gather writes weights from another stream,
// so the first kernel after a wait for an event is launched in the ordinary way, as is the first after Adam's. So is
// the first after `copy_words`, whose results may then be read as early as weights.
struct Queue {
  cudaStream_t stream = nullptr;
  Gpu gpu;
  bool follows_kernel = false;
  // Of that kernel.
  bool has_written_weights = false;
  bool has_copied_words = false;
};

}  // namespace partita::cuda
