#include "runtime/job/keys/model_keys.h"

#include <strings.h>

#include <algorithm>

namespace partita {
namespace {

bool means_tensorboard(const std::string& tracker) {
  return strcasecmp(tracker.c_str(), "tensorboard") == 0 || strcasecmp(tracker.c_str(), "all") == 0;
}

}  // namespace

bool OutputKeys::reports_to_tensorboard() const { return std::ranges::any_of(report_to.value(), means_tensorboard); }

std::vector<std::string> OutputKeys::other_trackers() const {
  std::vector<std::string> trackers = report_to.value();
  std::erase_if(trackers, [](const std::string& tracker) {
    return means_tensorboard(tracker) || strcasecmp(tracker.c_str(), "none") == 0;
  });
  return trackers;
}

}  // namespace partita
