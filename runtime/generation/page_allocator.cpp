#include "runtime/generation/page_allocator.h"

#include <algorithm>

#include "core/error.h"

namespace partita {

Page PageAllocator::allocate() {
  Page page = 0;
  if (!empty_.empty()) {
    page = empty_.back();
    empty_.pop_back();
  } else if (untouched_ < std::ssize(pages_)) {
    page = untouched_++;
  } else {
    if (unused_.empty()) throw Error("all {} pages of the KV cache are in use", pages_.size());
    page = unused_.front();
    unused_.pop_front();
    published_.erase(pages_[page].published.value());
  }
  pages_[page] = {.users = 1};
  windows_.forget(page);
  ++in_use_;
  return page;
}

void PageAllocator::retain(std::span<const Page> pages) {
  for (const Page page : pages) {
    if (pages_[page].users++ > 0) continue;
    unused_.erase(pages_[page].place);
    ++in_use_;
  }
}

void PageAllocator::release(std::span<const Page> pages) {
  for (auto page = pages.rbegin(); page != pages.rend(); ++page) {
    Entry& entry = pages_[*page];
    if (--entry.users > 0) continue;
    --in_use_;
    if (entry.published) {
      entry.place = unused_.insert(unused_.end(), *page);
    } else {
      empty_.push_back(*page);
    }
  }
}

PageAllocator::Key PageAllocator::key_of(std::span<const int32_t> prompt, int64_t root, std::span<const Page> pages,
                                         int64_t index) {
  Key key{index == 0 ? -1 - root : pages[index - 1], {}};
  key.second.fill(-1);
  prompt = prompt.subspan(index * kPageSlots);
  std::copy_n(prompt.begin(), std::min(std::ssize(prompt), kPageSlots), key.second.begin());
  return key;
}

std::vector<Page> PageAllocator::find(std::span<const int32_t> prompt, int64_t root) const {
  std::vector<Page> pages;
  while (std::ssize(pages) * kPageSlots < std::ssize(prompt)) {
    const auto found = published_.find(key_of(prompt, root, pages, std::ssize(pages)));
    if (found == published_.end()) break;
    pages.push_back(found->second);
  }
  return pages;
}

void PageAllocator::publish(std::span<const int32_t> prompt, int64_t root, std::span<const Page> pages, int64_t index) {
  if (index > 0 && !pages_[pages[index - 1]].published) return;
  const auto [place, is_new] = published_.emplace(key_of(prompt, root, pages, index), pages[index]);
  if (is_new) pages_[pages[index]].published = place;
}

}  // namespace partita
