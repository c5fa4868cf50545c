#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "core/device.h"
#include "core/host_limits.h"

namespace partita {

Buffer allocate_pages(int64_t bytes);

// A stream of host tasks on its own thread. A task's exception surfaces at the next wait for this stream.
class WorkerStream final : public Stream {
 public:
  WorkerStream();
  ~WorkerStream() override;

  void wait_for(int64_t task_count);

  void record(Event& event) override;
  void wait(Event& event) override;
  void synchronize() override { wait_for(enqueued_); }
  void copy(void* target, const void* source, int64_t bytes) override;
  void call(std::function<void()> task) override;

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> tasks_;
  int64_t enqueued_ = 0;
  int64_t finished_ = 0;
  std::exception_ptr failure_;
  bool stopping_ = false;
  std::thread thread_;
};

// Main memory. Compute runs on the calling thread, and transfers on a worker beside it.
class HostDevice : public Device {
 public:
  HostDevice();

  std::string kind() const override { return "cpu"; }
  std::string name() const override { return "CPU"; }
  MemoryInfo memory() const override { return main_memory(); }
  int64_t peak_memory_bytes() override;

  Buffer run_allocate(int64_t bytes) override { return allocate_pages(bytes); }
  Buffer allocate_host(int64_t bytes, bool /*pinned*/) override { return allocate_pages(bytes); }
  void upload(void* target, const void* host, int64_t bytes) override;
  void download(void* host, const void* source, int64_t bytes) override;

  Stream& compute() override { return *compute_; }
  Stream& transfer() override { return worker_; }
  Stream& host() override { return *compute_; }
  std::unique_ptr<Stream> make_stream() override { return std::make_unique<WorkerStream>(); }
  WorkerStream& worker() { return worker_; }
  std::unique_ptr<Event> make_event() override;
  std::unique_ptr<StreamClock> make_clock() override;

  bool supports_graphs() const override { return false; }
  std::unique_ptr<Graph> capture(const std::function<void()>& work) override;

 private:
  std::unique_ptr<Stream> compute_;
  WorkerStream worker_;
};

}  // namespace partita
