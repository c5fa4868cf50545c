#pragma once

#include <cuda_runtime_api.h>

namespace partita::cuda {

// Throws Error naming `action` unless `status` is success.
void check(cudaError_t status, const char* action);

// A stream, and whether its next kernel may start before the previous one ends (programmatic dependent launch).
//
// Such a kernel reads only weights until it calls `await_predecessor`. A gather writes weights from another stream,
// so the first kernel after a wait for an event is launched in the ordinary way, as is the first after Adam.
struct Queue {
  cudaStream_t stream = nullptr;
  bool can_overlap = false;
  bool follows_kernel = false;
};

}  // namespace partita::cuda
