#include "kernels/cuda/progress_marks.h"

#include <cuda.h>

namespace partita::cuda {

ProgressMarks::ProgressMarks() {
  check(cudaHostRegister(&mailbox_.flag, sizeof(mailbox_.flag), cudaHostRegisterMapped), "map host memory");
  check(cudaHostGetDevicePointer(&flag_, &mailbox_.flag, 0), "map host memory");
}

ProgressMarks::~ProgressMarks() {
  cudaDeviceSynchronize();
  cudaHostUnregister(&mailbox_.flag);
}

void ProgressMarks::pass(Queue& queue) {
  constexpr int64_t kCallsApart = 8;
  if (++calls_ % kCallsApart != 0) return;
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(queue.stream, &capture), "inspect a stream");
  if (capture != cudaStreamCaptureStatusNone) return;
  static const auto write_value =
      reinterpret_cast<decltype(&cuStreamWriteValue32)>(driver_function("cuStreamWriteValue32_v2"));
  check(static_cast<cudaError_t>(write_value(queue.stream, reinterpret_cast<CUdeviceptr>(flag_), 1, 0)),
        "mark its progress");
  queue.follows_kernel = false;
}

}  // namespace partita::cuda
