#pragma once

#include <exception>
#include <list>
#include <mutex>
#include <optional>
#include <utility>

#include "core/device.h"
#include "kernels/cuda/progress_marks.h"
#include "kernels/cuda/queue.h"

namespace partita::cuda {

// The host tasks of a device's streams, which CUDA runs on a thread of its own.
class HostTasks {
 public:
  struct Task {
    HostTasks& owner;
    std::function<void()> work;
    bool is_captured = false;
  };

  void launch(cudaStream_t stream, std::function<void()> work);
  // Throws what the first failed task threw. No task runs after that one.
  void check_all();
  // The tasks of the capture that has just ended, which must live as long as its graph.
  std::list<Task> take_captured() { return std::exchange(captured_, {}); }

 private:
  static void run(void* task);

  std::list<Task> captured_;
  std::mutex mutex_;
  std::exception_ptr failure_;
};

class CudaStream final : public Stream {
 public:
  CudaStream(HostTasks& tasks, bool urgent);
  ~CudaStream() override;
  CudaStream(const CudaStream&) = delete;
  CudaStream& operator=(const CudaStream&) = delete;

  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override;
  void copy(void* target, const void* source, int64_t bytes) override;
  void call(std::function<void()> task) override;

  void mark_progress(ProgressMarks& marks);

  Queue& queue() { return queue_; }
  const Queue& queue() const { return queue_; }

 private:
  HostTasks& tasks_;
  Queue queue_;
  std::optional<Polling> is_ahead_;  // the host, from a mark until it next waits for this stream
};

// The calling thread's current GPU.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(std::string name);

  std::string kind() const override { return "cuda"; }
  std::string name() const override { return name_; }
  MemoryInfo memory() const override;
  bool computes_in_bf16() const override { return compute_.queue().gpu.has_bf16(); }
  int64_t peak_memory_bytes() override { return peak_; }

  Buffer run_allocate(int64_t bytes) override;
  Buffer allocate_host(int64_t bytes, bool pinned) override;
  void upload(void* target, const void* host, int64_t bytes) override;
  void download(void* host, const void* source, int64_t bytes) override;

  CudaStream& compute() override { return compute_; }
  CudaStream& transfer() override { return transfer_; }
  Stream& host() override { return *host_; }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<CudaStream>(tasks_, /*urgent=*/true); }
  std::unique_ptr<Event> make_event() override;
  std::unique_ptr<StreamClock> make_clock() override;
  void serve_this_thread() override;

  bool supports_graphs() const override { return true; }
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override;

  // After compute has been given a stretch of work, such as a block or a decode step.
  void mark_progress() { compute_.mark_progress(progress_); }

 private:
  std::string name_;
  int index_ = 0;
  HostTasks tasks_;
  ProgressMarks progress_;
  CudaStream compute_{tasks_, /*urgent=*/false};
  CudaStream transfer_{tasks_, /*urgent=*/true};  // a gather must not queue behind a long run of compute blocks
  std::unique_ptr<Stream> host_;
  int64_t allocated_ = 0;
  int64_t peak_ = 0;
};

}  // namespace partita::cuda
