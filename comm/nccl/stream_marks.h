#pragma once

#include <cuda_runtime_api.h>

#include "comm/device_waits.h"

namespace partita {

// Has a CUDA stream write DeviceWaits' marks. The writes need no multiprocessor, and a graph captures them.
class StreamMarks {
 public:
  explicit StreamMarks(cudaStream_t stream);
  ~StreamMarks();
  StreamMarks(const StreamMarks&) = delete;
  StreamMarks& operator=(const StreamMarks&) = delete;

  // Both enqueue a mark, unless the stream's last mark already says the same.
  void enter(const char* collective, const std::string& unit);
  void leave();
  bool look() { return waits_.look(); }

 private:
  void write(DeviceWaits::Mark mark);

  DeviceWaits waits_;
  cudaStream_t stream_;
  void* mailbox_ = nullptr;  // as the GPU addresses it
  DeviceWaits::Mark entered_ = 0;
};

}  // namespace partita
