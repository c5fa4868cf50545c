#include "kernels/cuda/cuda_device.h"

#include <algorithm>

#include "core/bytes.h"
#include "core/error.h"
#include "core/host_device.h"

namespace partita::cuda {
namespace {

struct CudaEvent final : Event {
  CudaEvent() { check(cudaEventCreateWithFlags(&handle, cudaEventDisableTiming), "create an event"); }
  ~CudaEvent() override { cudaEventDestroy(handle); }

  cudaEvent_t handle = nullptr;
  bool is_reached = true;  // it was last recorded by the host, or never
};

class CudaClock final : public StreamClock {
 public:
  ~CudaClock() override {
    for (cudaEvent_t event : events_) cudaEventDestroy(event);
  }

  // It may run in a destructor, so a failure is left for read() to find.
  void mark(Stream& stream) override {
    cudaEventCreate(&events_.emplace_back());
    cudaEventRecord(events_.back(), static_cast<CudaStream&>(stream).queue().stream);
  }

  // From each event to the next, since milliseconds in fp32 are too coarse after an hour.
  std::vector<double> read() const override {
    std::vector<double> seconds(events_.size());
    for (size_t i = 1; i < events_.size(); ++i) {
      float milliseconds = 0;
      check(cudaEventElapsedTime(&milliseconds, events_[i - 1], events_[i]), "time its work");
      seconds[i] = seconds[i - 1] + milliseconds / 1e3;
    }
    return seconds;
  }

 private:
  std::vector<cudaEvent_t> events_;
};

class CallingThread final : public Stream {
 public:
  explicit CallingThread(HostTasks& tasks) : tasks_(tasks) {}

  void record(Event& event) override { static_cast<CudaEvent&>(event).is_reached = true; }
  void wait(Event& event) override {
    const auto& point = static_cast<CudaEvent&>(event);
    const Polling polling;
    if (!point.is_reached) check(cudaEventSynchronize(point.handle), "finish its work");
    tasks_.check_all();
  }
  void synchronize() override {}
  void copy(void* target, const void* source, int64_t bytes) override { copy_bytes(target, source, bytes); }
  void call(std::function<void()> task) override { task(); }

 private:
  HostTasks& tasks_;
};

class CudaGraph final : public Graph {
 public:
  CudaGraph(cudaGraph_t captured, std::list<HostTasks::Task> tasks, CudaDevice& device)
      : tasks_(std::move(tasks)), device_(device) {
    const cudaError_t status = cudaGraphInstantiate(&executable_, captured, 0);
    cudaGraphDestroy(captured);
    check(status, "instantiate a graph");
  }
  ~CudaGraph() override { cudaGraphExecDestroy(executable_); }

  void launch() override {
    Queue& queue = device_.compute().queue();
    check(cudaGraphLaunch(executable_, queue.stream), "launch a graph");
    queue.follows_kernel = false;
    device_.mark_progress();
  }

 private:
  std::list<HostTasks::Task> tasks_;
  CudaDevice& device_;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status != cudaSuccess) throw Error("CUDA could not {}: {}", action, cudaGetErrorString(status));
}

void HostTasks::launch(cudaStream_t stream, std::function<void()> work) {
  cudaStreamCaptureStatus capture{};
  check(cudaStreamIsCapturing(stream, &capture), "inspect a stream");
  Task task{*this, std::move(work), capture != cudaStreamCaptureStatusNone};
  Task* kept = task.is_captured ? &captured_.emplace_back(std::move(task)) : new Task(std::move(task));
  check(cudaLaunchHostFunc(stream, run, kept), "enqueue host work");
}

void HostTasks::run(void* task) {
  auto* const self = static_cast<Task*>(task);
  const std::unique_ptr<Task> once(self->is_captured ? nullptr : self);
  try {
    self->owner.check_all();
    self->work();
  } catch (...) {
    const std::lock_guard lock(self->owner.mutex_);
    self->owner.failure_ = std::current_exception();
  }
}

void HostTasks::check_all() {
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

CudaStream::CudaStream(HostTasks& tasks, bool urgent) : tasks_(tasks) {
  queue_.gpu = describe_gpu();
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "read stream priorities");
  check(cudaStreamCreateWithPriority(&queue_.stream, cudaStreamNonBlocking, urgent ? highest : lowest),
        "create a stream");
}

CudaStream::~CudaStream() { cudaStreamDestroy(queue_.stream); }

void CudaStream::record(Event& event) {
  auto& point = static_cast<CudaEvent&>(event);
  check(cudaEventRecord(point.handle, queue_.stream), "record an event");
  point.is_reached = false;
}

void CudaStream::wait(Event& event) {
  const auto& point = static_cast<CudaEvent&>(event);
  if (!point.is_reached) check(cudaStreamWaitEvent(queue_.stream, point.handle), "wait for an event");
  queue_.follows_kernel = false;
}

void CudaStream::synchronize() {
  const Polling polling;
  check(cudaStreamSynchronize(queue_.stream), "finish its work");
  is_ahead_.reset();
  tasks_.check_all();
}

// Any call may then spin on a full queue, and enqueuing is no progress anyway.
void CudaStream::mark_progress(ProgressMarks& marks) {
  if (!is_ahead_) is_ahead_.emplace();
  marks.pass(queue_);
}

void CudaStream::copy(void* target, const void* source, int64_t bytes) {
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, queue_.stream), "copy memory");
  queue_.follows_kernel = false;
}

void CudaStream::call(std::function<void()> task) {
  tasks_.launch(queue_.stream, std::move(task));
  queue_.follows_kernel = false;
}

CudaDevice::CudaDevice(std::string name) : name_(std::move(name)), host_(std::make_unique<CallingThread>(tasks_)) {
  check(cudaGetDevice(&index_), "identify the GPU");
}

void CudaDevice::serve_this_thread() { check(cudaSetDevice(index_), "select the GPU"); }

MemoryInfo CudaDevice::memory() const {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "read the free memory");
  return {static_cast<int64_t>(total), static_cast<int64_t>(free)};
}

Buffer CudaDevice::run_allocate(int64_t bytes) {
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

// Registered, and not from cudaHostAlloc, so that the pages are huge ones.
Buffer CudaDevice::allocate_host(int64_t bytes, bool pinned) {
  Buffer pages = allocate_pages(bytes);
  if (!pinned || bytes == 0) return pages;
  check(cudaHostRegister(pages.get(), bytes, cudaHostRegisterDefault),
        fmt::format("pin {} bytes of host memory", bytes).c_str());
  return {pages.release(), [unmap = pages.get_deleter()](std::byte* start) {
            cudaHostUnregister(start);
            unmap(start);
          }};
}

// CUDA stages pageable memory before an asynchronous copy returns, so `host` is free again at once.
void CudaDevice::upload(void* target, const void* host, int64_t bytes) {
  check(cudaMemcpyAsync(target, host, bytes, cudaMemcpyHostToDevice, compute_.queue().stream), "copy to the GPU");
  compute_.queue().follows_kernel = false;
}

void CudaDevice::download(void* host, const void* source, int64_t bytes) {
  const Polling polling;  // a copy to pageable memory waits
  check(cudaMemcpyAsync(host, source, bytes, cudaMemcpyDeviceToHost, compute_.queue().stream), "copy from the GPU");
  compute_.queue().follows_kernel = false;
  compute_.synchronize();
}

std::unique_ptr<Event> CudaDevice::make_event() { return std::make_unique<CudaEvent>(); }

std::unique_ptr<StreamClock> CudaDevice::make_clock() { return std::make_unique<CudaClock>(); }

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
  return std::make_unique<CudaGraph>(captured, tasks_.take_captured(), *this);
}

}  // namespace partita::cuda
