#include "runtime/generation/transfers.h"

namespace partita {

void Transfers::send() {
  const std::span<WordCopy> list = take<WordCopy>(std::ssize(unsent_));
  std::ranges::copy(unsent_, list.begin());
  unsent_.clear();
  kernels_.copy_words(list);
  device_.compute().record(*done_);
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

void Transfers::add(const int32_t* source, int32_t* target, int64_t words) {
  for (int64_t first = 0; first < words; first += WordCopy::kMostWords) {
    unsent_.push_back({source + first, target + first, std::min(WordCopy::kMostWords, words - first)});
  }
}

}  // namespace partita
