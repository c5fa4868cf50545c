#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "comm/waiting.h"

namespace partita {

// Tells the watchdog which collective a GPU is in. A GPU waits for other ranks while its host is elsewhere, or inside a
// graph that the host cannot see into. So its stream writes a mark to a mailbox in host memory as it enters and leaves
// each collective, and this class turns the marks into a CollectiveWait.
class DeviceWaits {
 public:
  using Mark = uint32_t;  // odd on entering, even on leaving, and never 0

  // The marks to write before and after a collective.
  Mark entering(const char* collective, const std::string& unit);
  static Mark leaving(Mark entered) { return entered + 1; }

  // The word to which the marks are written. It has a page to itself, which the device may map.
  std::atomic<Mark>& mailbox() { return mailbox_; }
  // Empties the mailbox, so that the same mark written again counts as a new wait. Returns whether the device waits.
  // One thread calls this, many times a second.
  bool look();

 private:
  using Name = std::pair<const char*, std::string>;
  static constexpr size_t kPageBytes = 4096;

  alignas(kPageBytes) std::atomic<Mark> mailbox_ = 0;
  alignas(kPageBytes) std::mutex mutex_;
  std::map<Name, Mark> marks_;
  std::vector<Name> names_;
  std::optional<CollectiveWait> wait_;
};

}  // namespace partita
