#include "comm/nccl/stream_marks.h"

#include <cuda.h>
#include <dlfcn.h>

#include "core/error.h"

namespace partita {

StreamMarks::StreamMarks(cudaStream_t stream) : stream_(stream) {
  cudaError_t status = cudaHostRegister(&waits_.mailbox(), sizeof(DeviceWaits::Mark), cudaHostRegisterMapped);
  if (status == cudaSuccess) status = cudaHostGetDevicePointer(&mailbox_, &waits_.mailbox(), 0);
  if (status != cudaSuccess) throw Error("CUDA could not map host memory: {}", cudaGetErrorString(status));
}

StreamMarks::~StreamMarks() {
  cudaStreamSynchronize(stream_);
  cudaHostUnregister(&waits_.mailbox());
}

void StreamMarks::enter(const char* collective, const std::string& unit) {
  const DeviceWaits::Mark mark = waits_.entering(collective, unit);
  if (std::exchange(entered_, mark) != mark) write(mark);
}

void StreamMarks::leave() {
  if (entered_ != 0) write(DeviceWaits::leaving(std::exchange(entered_, 0)));
}

// Only the driver's library has this call, and the program must also start where there is no driver.
void StreamMarks::write(DeviceWaits::Mark mark) {
  static const auto write_value = reinterpret_cast<decltype(&cuStreamWriteValue32)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuStreamWriteValue32_v2"));
  const CUresult status = write_value(stream_, reinterpret_cast<CUdeviceptr>(mailbox_), mark, 0);
  if (status != CUDA_SUCCESS) {
    throw Error("CUDA could not mark a collective: {}", cudaGetErrorString(static_cast<cudaError_t>(status)));
  }
}

}  // namespace partita
