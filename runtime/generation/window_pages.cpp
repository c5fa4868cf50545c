#include "runtime/generation/window_pages.h"

#include <algorithm>

#include "core/error.h"

namespace partita {

WindowPages::WindowPages(int64_t ordinary_pages, int64_t own_pages)
    : beside_(own_pages > 0 ? ordinary_pages : 0, kNone), entries_(own_pages) {
  for (Page own = 0; own < own_pages; ++own) entries_[own].place = unheld_.insert(unheld_.end(), own);
}

void WindowPages::hold(Page page) {
  if (beside_[page] == kNone) {
    if (unheld_.empty()) throw Error("all {} pages of the windowed layers are in use", entries_.size());
    Entry& taken = entries_[beside_[page] = unheld_.front()];
    if (taken.ordinary != kNone) beside_[taken.ordinary] = kNone;
    taken.ordinary = page;
    taken.is_whole = false;
  }
  if (Entry& entry = entries_[beside_[page]]; entry.holders++ == 0) unheld_.erase(entry.place);
}

void WindowPages::release(Page page, bool may_be_found) {
  Entry& entry = entries_[beside_[page]];
  if (--entry.holders == 0) entry.place = unheld_.insert(may_be_found ? unheld_.end() : unheld_.begin(), beside_[page]);
}

void WindowPages::forget(Page page) {
  if (beside_.empty() || beside_[page] == kNone) return;
  Entry& entry = entries_[beside_[page]];
  unheld_.splice(unheld_.begin(), unheld_, entry.place);
  beside_[page] = entry.ordinary = kNone;
}

int32_t WindowPages::slot_beside(int32_t slot) const {
  return static_cast<int32_t>(std::max(beside_[slot / kPageSlots], 0) * kPageSlots + slot % kPageSlots);
}

}  // namespace partita
