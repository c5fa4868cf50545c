#pragma once

#include <list>
#include <vector>

#include "model/limits.h"

namespace partita {

using Page = int32_t;

// Keeps the books of the pages of the layers that have a window. Each stands beside an ordinary page of the KV cache,
// for the same tokens, while some sequence has those in its window. Afterwards it keeps its contents until its room is
// needed, so that a prompt that is found again need not be computed again.
class WindowPages {
 public:
  // With no pages of its own, it is never used.
  WindowPages(int64_t ordinary_pages, int64_t own_pages);

  // Gives the page one beside it, if it has none. There must be one that nobody holds.
  void hold(Page page);
  // Without `may_be_found`, it is the first to be used for another.
  void release(Page page, bool may_be_found);
  // The ordinary page now has other tokens. Nobody holds it.
  void forget(Page page);

  // Whether all the page's tokens have been stored beside it.
  bool is_whole(Page page) const { return beside_[page] != kNone && entries_[beside_[page]].is_whole; }
  void mark_whole(Page page) { entries_[beside_[page]].is_whole = true; }
  // For an ordinary slot. If there is none, it is some other, which attention reads and gives no weight.
  int32_t slot_beside(int32_t slot) const;

 private:
  static constexpr Page kNone = -1;

  struct Entry {
    Page ordinary = kNone;
    int32_t holders = 0;
    bool is_whole = false;
    std::list<Page>::iterator place;  // among the unheld
  };

  std::vector<Page> beside_;  // by ordinary page
  std::vector<Entry> entries_;
  std::list<Page> unheld_;  // the next to be used first
};

}  // namespace partita
