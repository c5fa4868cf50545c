#pragma once

#include "core/device.h"
#include "core/tensor.h"

namespace partita {

// Lays tensors end to end in one allocation. Without a device it only counts, so the code that takes the memory
// also says how much is needed.
class Arena {
 public:
  Arena() = default;
  Arena(Buffer buffer, int64_t bytes) : buffer_(std::move(buffer)), capacity_(bytes) {}
  Arena(Device& device, int64_t bytes) : Arena(device.allocate(bytes), bytes) {}

  // Over memory that another owns.
  static Arena within(const Buffer& buffer, int64_t bytes) {
    return {Buffer(buffer.get(), [](std::byte*) {}), bytes};
  }

  // An arena of exactly the size that `layout(arena)` takes, laid out by it.
  template <typename Layout>
  static Arena fitted(Device& device, Layout layout) {
    Arena counter;
    layout(counter);
    Arena arena(device, counter.used());
    layout(arena);
    return arena;
  }

  Tensor take(DType dtype, int64_t rows, int64_t cols);
  int64_t used() const { return used_; }

 private:
  Buffer buffer_;
  int64_t capacity_ = 0;
  int64_t used_ = 0;
};

// A T in an allocation of its own, which its constructor T(arena, arguments...) lays out.
template <typename T>
class Allocated {
 public:
  template <typename... Arguments>
  explicit Allocated(Device& device, const Arguments&... arguments)
      : arena_(device, bytes_needed(arguments...)), value_(arena_, arguments...) {}

  template <typename... Arguments>
  static int64_t bytes_needed(const Arguments&... arguments) {
    Arena counter;
    [[maybe_unused]] const T counted(counter, arguments...);
    return counter.used();
  }

  T& operator*() { return value_; }
  T* operator->() { return &value_; }

 private:
  Arena arena_;
  T value_;
};

}  // namespace partita
