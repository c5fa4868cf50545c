#include "core/host_device.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>

#include "core/bytes.h"
#include "core/error.h"

namespace partita {
namespace {

// Reached when `stream` has finished `task_count` tasks; without a stream, already reached.
struct HostEvent final : Event {
  WorkerStream* stream = nullptr;
  int64_t task_count = 0;
};

class InlineStream final : public Stream {
 public:
  void record(Event& event) override { static_cast<HostEvent&>(event).stream = nullptr; }
  void wait(Event& event) override {
    const auto& point = static_cast<HostEvent&>(event);
    if (point.stream != nullptr) point.stream->wait_for(point.task_count);
  }
  void synchronize() override {}
  void copy(void* target, const void* source, int64_t bytes) override { copy_bytes(target, source, bytes); }
  void call(std::function<void()> task) override { task(); }
};

class HostClock final : public StreamClock {
 public:
  void mark(Stream& stream) override {
    stream.call([time = &times_.emplace_back()] { *time = std::chrono::steady_clock::now(); });
  }

  std::vector<double> read() const override {
    std::vector<double> seconds;
    for (const auto& time : times_) seconds.push_back(std::chrono::duration<double>(time - times_.front()).count());
    return seconds;
  }

 private:
  std::deque<std::chrono::steady_clock::time_point> times_;  // which stay in place as it grows
};

}  // namespace

Buffer allocate_pages(int64_t bytes) {
  const size_t length = std::max<int64_t>(bytes, 1);
  void* pages = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw Error("out of memory: cannot allocate {} bytes", bytes);  // NOLINT(*-int-to-ptr)
  madvise(pages, length, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(pages), [length](std::byte* start) { munmap(start, length); }};
}

WorkerStream::WorkerStream() : thread_([this] { work(); }) {}

WorkerStream::~WorkerStream() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void WorkerStream::call(std::function<void()> task) {
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    ++enqueued_;
  }
  changed_.notify_all();
}

void WorkerStream::copy(void* target, const void* source, int64_t bytes) {
  call([=] { copy_bytes(target, source, bytes); });
}

void WorkerStream::wait_for(int64_t task_count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return finished_ >= task_count || failure_; });
  if (failure_) std::rethrow_exception(failure_);
}

void WorkerStream::record(Event& event) {
  auto& point = static_cast<HostEvent&>(event);
  point.stream = this;
  point.task_count = enqueued_;
}

void WorkerStream::wait(Event& event) {
  const auto& point = static_cast<HostEvent&>(event);
  if (point.stream == nullptr || point.stream == this) return;
  call([stream = point.stream, count = point.task_count] { stream->wait_for(count); });
}

void WorkerStream::work() {
  std::unique_lock lock(mutex_);
  while (!failure_) {
    changed_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (stopping_) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    std::exception_ptr failure;
    try {
      task();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    ++finished_;
    changed_.notify_all();
  }
}

HostDevice::HostDevice() : compute_(std::make_unique<InlineStream>()) {}

int64_t HostDevice::peak_memory_bytes() { return peak_resident_bytes(); }

void HostDevice::upload(void* target, const void* host, int64_t bytes) { copy_bytes(target, host, bytes); }

void HostDevice::download(void* host, const void* source, int64_t bytes) { copy_bytes(host, source, bytes); }

std::unique_ptr<Event> HostDevice::make_event() { return std::make_unique<HostEvent>(); }

std::unique_ptr<StreamClock> HostDevice::make_clock() { return std::make_unique<HostClock>(); }

std::unique_ptr<Graph> HostDevice::capture(const std::function<void()>& /*work*/) {
  throw Error("the CPU cannot capture graphs");
}

}  // namespace partita
