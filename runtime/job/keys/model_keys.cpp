#include "runtime/job/keys/model_keys.h"

#include <strings.h>

#include <algorithm>
#include <array>

namespace partita {
namespace {

constexpr std::array kPythonTrackers{"wandb", "mlflow"};

bool spells(const std::string& word, const char* name) { return strcasecmp(word.c_str(), name) == 0; }

bool names_tracker(const WordsKey& report_to, const char* name) {
  return std::ranges::any_of(report_to.value(), [&](const std::string& word) { return spells(word, name); });
}

}  // namespace

bool OutputKeys::reports_to_tensorboard() const {
  return names_tracker(report_to, "tensorboard") || names_tracker(report_to, "all");
}

std::vector<std::string> OutputKeys::python_trackers() const {
  std::vector<std::string> trackers;
  for (const char* name : kPythonTrackers) {
    if (names_tracker(report_to, name)) trackers.emplace_back(name);
  }
  return trackers;
}

std::vector<std::string> OutputKeys::other_trackers() const {
  std::vector<std::string> trackers = report_to.value();
  for (const char* name : {"tensorboard", "all", "none", kPythonTrackers[0], kPythonTrackers[1]})
    std::erase_if(trackers, [&](const std::string& word) { return spells(word, name); });
  return trackers;
}

}  // namespace partita
