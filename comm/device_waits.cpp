#include "comm/device_waits.h"

namespace partita {

DeviceWaits::Mark DeviceWaits::entering(const char* collective, const std::string& unit) {
  const std::lock_guard lock(mutex_);
  const auto [known, is_new] = marks_.try_emplace({collective, unit}, 2 * names_.size() + 1);
  if (is_new) names_.push_back(known->first);
  return known->second;
}

bool DeviceWaits::look() {
  if (const Mark mark = mailbox_.exchange(0); mark != 0) {
    const std::lock_guard lock(mutex_);
    const auto& [collective, unit] = names_[(mark - 1) / 2];
    wait_.emplace(collective, unit, CollectiveWait::Who::device);
    if (mark % 2 == 0) wait_.reset();  // which leaves it as the last one that the rank was in
  }
  return wait_.has_value();
}

}  // namespace partita
