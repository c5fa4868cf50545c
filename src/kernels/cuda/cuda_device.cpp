#include "kernels/cuda/cuda_device.h"

#include <algorithm>

#include "core/error.h"

namespace partita::cuda {
namespace {

struct CudaEvent final : Event {
  CudaEvent() { check(cudaEventCreateWithFlags(&handle, cudaEventDisableTiming), "create an event"); }
  ~CudaEvent() override { cudaEventDestroy(handle); }

  cudaEvent_t handle = nullptr;
};

class CudaGraph final : public Graph {
 public:
  CudaGraph(cudaGraph_t captured, Queue& queue) : queue_(queue) {
    const cudaError_t status = cudaGraphInstantiate(&executable_, captured, 0);
    cudaGraphDestroy(captured);
    check(status, "instantiate a graph");
  }
  ~CudaGraph() override { cudaGraphExecDestroy(executable_); }

  void launch() override {
    check(cudaGraphLaunch(executable_, queue_.stream), "launch a graph");
    queue_.follows_kernel = false;
  }

 private:
  Queue& queue_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) throw Error("CUDA could not {}: {}", action, cudaGetErrorString(status));
}

CudaStream::CudaStream(bool urgent) {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "read stream priorities");
  check(cudaStreamCreateWithPriority(&queue_.stream, cudaStreamNonBlocking, urgent ? highest : lowest),
        "create a stream");
}

CudaStream::~CudaStream() { cudaStreamDestroy(queue_.stream); }

void CudaStream::record(Event& event) {
  check(cudaEventRecord(static_cast<CudaEvent&>(event).handle, queue_.stream), "record an event");
}

void CudaStream::wait(Event& event) {
  check(cudaStreamWaitEvent(queue_.stream, static_cast<CudaEvent&>(event).handle), "wait for an event");
  queue_.follows_kernel = false;
}

void CudaStream::synchronize() { check(cudaStreamSynchronize(queue_.stream), "finish its work"); }

MemoryInfo CudaDevice::memory() const {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "read the free memory");
  return {static_cast<int64_t>(total), static_cast<int64_t>(free)};
}

Buffer CudaDevice::allocate(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocate {} bytes", bytes).c_str());
  allocated_ += bytes;
  peak_ = std::max(peak_, allocated_);
  Buffer buffer(static_cast<std::byte*>(memory), [this, bytes](std::byte* start) {
    cudaFree(start);
    allocated_ -= bytes;
  });
  check(cudaMemsetAsync(memory, 0, bytes, compute_.queue().stream), "zero a buffer");
  compute_.synchronize();
  return buffer;
}

// CUDA stages pageable memory before an asynchronous copy returns, so `host` is free again at once.
void CudaDevice::upload(void* target, const void* host, int64_t bytes) {
  check(cudaMemcpyAsync(target, host, bytes, cudaMemcpyHostToDevice, compute_.queue().stream), "copy to the GPU");
  compute_.queue().follows_kernel = false;
}

void CudaDevice::download(void* host, const void* source, int64_t bytes) {
  check(cudaMemcpyAsync(host, source, bytes, cudaMemcpyDeviceToHost, compute_.queue().stream), "copy from the GPU");
  compute_.queue().follows_kernel = false;
  compute_.synchronize();
}

std::unique_ptr<Event> CudaDevice::make_event() { return std::make_unique<CudaEvent>(); }

std::unique_ptr<Graph> CudaDevice::capture(const std::function<void()>& work) {
  Queue& queue = compute_.queue();
  // Thread-local: NCCL's own threads go on calling CUDA meanwhile.
  check(cudaStreamBeginCapture(queue.stream, cudaStreamCaptureModeThreadLocal), "begin a capture");
  queue.follows_kernel = false;
  cudaGraph_t captured = nullptr;
  try {
    work();
  } catch (...) {
    if (cudaStreamEndCapture(queue.stream, &captured) == cudaSuccess) cudaGraphDestroy(captured);
    throw;
  }
  queue.follows_kernel = false;
  check(cudaStreamEndCapture(queue.stream, &captured), "end a capture");
  return std::make_unique<CudaGraph>(captured, queue);
}

}  // namespace partita::cuda
