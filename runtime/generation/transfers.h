#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/device.h"
#include "kernels/kernels.h"

namespace partita {

// Many small copies between the host and the device, which the host does not wait for. They pass through pinned memory,
// and one kernel does all that are sent together, in any order. Values are made of 32-bit words.
// The compute stream must have done them before this is destroyed.
class Transfers {
 public:
  Transfers(Device& device, Kernels& kernels) : device_(device), kernels_(kernels), done_(device.make_event()) {}

  // Returns the values, which the caller fills in before it sends them.
  template <typename T>
  std::span<T> write(T* target, int64_t count) {
    const std::span<T> values = take<T>(count);
    add(values.data(), target, count * sizeof(T), /*is_from_host=*/true);
    return values;
  }
  template <typename T>
  void write(T* target, const std::vector<T>& values) {
    std::ranges::copy(values, write(target, std::ssize(values)).begin());
  }
  // The result holds the values from `wait` until `clear`.
  template <typename T>
  std::span<const T> read(const T* source, int64_t count) {
    const std::span<T> values = take<T>(count);
    std::ranges::fill(values, T());  // a simulated device copies nothing
    move(source, values.data(), count);
    return values;
  }
  template <typename T>
  void move(const T* source, T* target, int64_t count) {
    add(source, target, count * sizeof(T), /*is_from_host=*/false);
  }

  // Enqueues the copies since the last call on the compute stream.
  void send();
  // Lets `wait` end at this point of the stream, and not after all that is enqueued by then. The next kernel cannot
  // start early across it.
  void mark();
  // Until all that were sent are done.
  void wait();
  // After `wait`. The pinned memory is then used again.
  void clear();

 private:
  struct Block {
    Buffer memory;
    int64_t bytes = 0;
  };

  template <typename T>
  std::span<T> take(int64_t count) {
    return {reinterpret_cast<T*>(take_bytes(count * static_cast<int64_t>(sizeof(T)), alignof(T))),
            static_cast<size_t>(count)};
  }
  std::byte* take_bytes(int64_t bytes, int64_t alignment);
  void add(const void* source, void* target, size_t bytes, bool is_from_host);

  Device& device_;
  Kernels& kernels_;
  std::unique_ptr<Event> done_;
  bool is_marked_ = true;  // since the last copies were sent
  std::vector<WordCopy> unsent_;
  std::vector<Block> blocks_;
  size_t block_ = 0;  // the one that is being filled
  int64_t used_ = 0;
};

}  // namespace partita
