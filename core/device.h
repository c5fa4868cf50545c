#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace partita {

// A point in a stream's order. Waiting refers to the latest `record` before the call.
class Event {
 public:
  virtual ~Event() = default;
};

// Work on one stream runs in order; streams run beside each other.
class Stream {
 public:
  virtual ~Stream() = default;
  virtual void record(Event& event) = 0;
  virtual void wait(Event& event) = 0;
  virtual void synchronize() = 0;
  // Within the device's memory, or between it and the host's, which should be pinned.
  virtual void copy(void* target, const void* source, int64_t bytes) = 0;
  // Runs host code, which must not use the device. What it throws surfaces when the host next waits for the device.
  virtual void call(std::function<void()> task) = 0;
};

// Captured work of any streams, launched on the compute stream.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch() = 0;
};

// Tells when streams reached points in their order.
class StreamClock {
 public:
  virtual ~StreamClock() = default;
  virtual void mark(Stream& stream) = 0;
  // For each mark, the seconds since the first. The streams must have reached them all.
  virtual std::vector<double> read() const = 0;
};

using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

struct MemoryInfo {
  int64_t total = 0;
  int64_t free = 0;
};

class Device {
 public:
  static constexpr int64_t kAlignment = 256;

  virtual ~Device() = default;

  virtual std::string kind() const = 0;  // "cpu", "cuda"
  virtual std::string name() const = 0;
  virtual MemoryInfo memory() const = 0;
  virtual bool computes_in_bf16() const { return true; }
  // Whether the host goes on while the compute stream works.
  virtual bool computes_in_background() const { return kind() != "cpu"; }
  // On the CPU, the peak resident set. On a GPU, the most that was allocated at once.
  virtual int64_t peak_memory_bytes() = 0;

  // Zeroed, and aligned to kAlignment. A buffer must not outlive its device.
  Buffer allocate(int64_t bytes) {
    ++allocations_;
    return run_allocate(bytes);
  }
  int64_t allocations() const { return allocations_; }
  // Zeroed pages of main memory. Streams copy `pinned` ones without holding up the host, and kernels can reach them.
  virtual Buffer allocate_host(int64_t bytes, bool pinned) = 0;

  // Both are ordered on the compute stream, and return once they are done with the host memory.
  virtual void upload(void* target, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* source, int64_t bytes) = 0;

  virtual Stream& compute() = 0;
  virtual Stream& transfer() = 0;
  // The calling thread, as a stream: its work is done when it is given, and its waits block.
  virtual Stream& host() = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;
  // Null if the device's time is not real.
  virtual std::unique_ptr<StreamClock> make_clock() { return nullptr; }
  // Any thread but the one that made the device calls this before it uses it.
  virtual void serve_this_thread() {}

  virtual bool supports_graphs() const = 0;
  // Records what `work` enqueues without running it. Other streams must start from, and rejoin, compute.
  virtual std::unique_ptr<Graph> capture(const std::function<void()>& work) = 0;

  template <typename T>
  void write(const Tensor& target, const std::vector<T>& values) {
    if (!values.empty()) upload(target.data, values.data(), static_cast<int64_t>(std::span(values).size_bytes()));
  }

  // `source` is dense.
  template <typename T>
  std::vector<T> read(const Tensor& source) {
    std::vector<T> values(source.bytes() / sizeof(T));
    if (!values.empty()) download(values.data(), source.data, source.bytes());
    return values;
  }

 private:
  virtual Buffer run_allocate(int64_t bytes) = 0;

  int64_t allocations_ = 0;
};

}  // namespace partita
