#pragma once

#include <array>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "runtime/generation/window_pages.h"

namespace partita {

// Keeps the books of the KV cache's pages, and touches no device. A page has a count of its users.
//
// A prompt's page can be published under its tokens and the page before it, so that other prompts find it. It then
// keeps its contents after its last user has gone, until its room is needed. The least recently used goes first.
class PageAllocator {
 public:
  explicit PageAllocator(int64_t pages, int64_t window_pages = 0) : pages_(pages), windows_(pages, window_pages) {}

  WindowPages& windows() { return windows_; }

  // The pages without a user.
  int64_t available() const { return std::ssize(pages_) - in_use_; }
  bool is_in_use(Page page) const { return pages_[page].users > 0; }

  // One must be available.
  Page allocate();
  void retain(std::span<const Page> pages);
  // A prompt's pages must be given together and in order. A page is then never evicted before those that follow it.
  void release(std::span<const Page> pages);

  // The published pages with which the prompt begins. Only prompts with the same `root`, which is not negative, share
  // any.
  std::vector<Page> find(std::span<const int32_t> prompt, int64_t root) const;
  // Publishes the prompt's page `index`, unless an equal one is published or the one before it is not.
  void publish(std::span<const int32_t> prompt, int64_t root, std::span<const Page> pages, int64_t index);

 private:
  // The page before, or for a first page a negative number; and the tokens, with -1 where the prompt has ended.
  using Key = std::pair<int64_t, std::array<int32_t, kPageSlots>>;
  using Published = std::map<Key, Page>;

  struct Entry {
    int32_t users = 0;
    std::optional<Published::iterator> published;
    std::list<Page>::iterator place;  // among the unused, if it is published and has no user
  };

  static Key key_of(std::span<const int32_t> prompt, int64_t root, std::span<const Page> pages, int64_t index);

  std::vector<Entry> pages_;
  WindowPages windows_;
  int64_t in_use_ = 0;
  Page untouched_ = 0;  // this page and all after it have never been used
  std::vector<Page> empty_;
  std::list<Page> unused_;  // and published, the oldest first
  Published published_;
};

}  // namespace partita
