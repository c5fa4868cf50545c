#include "runtime/generation/transfers.h"

#include <utility>

namespace partita {

void Transfers::send() {
  const std::span<WordCopy> list = take<WordCopy>(std::ssize(unsent_));
  std::ranges::copy(unsent_, list.begin());
  unsent_.clear();
  kernels_.copy_words(list);
  is_marked_ &= list.empty();
}

void Transfers::mark() {
  if (!std::exchange(is_marked_, true)) device_.compute().record(*done_);
}

void Transfers::wait() {
  mark();
  device_.host().wait(*done_);
}

void Transfers::clear() {
  unsent_.clear();
  block_ = 0;
  used_ = 0;
}

std::byte* Transfers::take_bytes(int64_t bytes, int64_t alignment) {
  constexpr int64_t kBlockBytes = 2 << 20;
  for (used_ = round_up(used_, alignment);; ++block_, used_ = 0) {
    if (block_ == blocks_.size()) {
      const int64_t size = round_up(bytes + 1, kBlockBytes);
      blocks_.push_back({device_.allocate_host(size, /*pinned=*/true), size});
    }
    if (used_ + bytes > blocks_[block_].bytes) continue;
    used_ += bytes;
    return blocks_[block_].memory.get() + (used_ - bytes);
  }
}

void Transfers::add(const void* source, void* target, size_t bytes, bool is_from_host) {
  const auto words = static_cast<int64_t>(bytes / sizeof(int32_t));
  for (int64_t first = 0; first < words; first += WordCopy::kMostWords) {
    unsent_.push_back({static_cast<const int32_t*>(source) + first, static_cast<int32_t*>(target) + first,
                       static_cast<int32_t>(std::min(WordCopy::kMostWords, words - first)), is_from_host});
  }
}

}  // namespace partita
