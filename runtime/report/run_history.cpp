#include "runtime/report/run_history.h"

#include <algorithm>

#include "io/settings.h"

namespace partita {

RunHistory::RunHistory(const Json& stretches) {
  stretches.at(0);  // there is at least one
  for (const Json& each : stretches) {
    stretches_.push_back({each.at("job"), each.value("last_step", Settings::kLargest), each.value("folder", "")});
  }
}

RunHistory RunHistory::of(const Json& progress) {
  if (progress.contains("history")) return RunHistory(progress["history"]);
  RunHistory history;
  history.stretches_.push_back({.last_step = progress.contains("step") ? progress["step"].get<int64_t>() : 0});
  return history;
}

RunHistory RunHistory::continued_by(const std::string& job) const {
  RunHistory history = *this;
  history.stretches_.push_back({job, Settings::kLargest});
  return history;
}

RunHistory RunHistory::leaving(const std::filesystem::path& folder) const {
  RunHistory history = *this;
  for (Stretch& stretch : history.stretches_) {
    if (stretch.folder.empty()) stretch.folder = folder;
  }
  return history;
}

Json RunHistory::up_to(int64_t step) const {
  Json list = Json::array();
  for (const Stretch& stretch : stretches_) {
    Json& each = list.emplace_back(Json{{"job", stretch.job}});
    if (const int64_t last = std::min(stretch.last_step, step); last != Settings::kLargest) each["last_step"] = last;
    if (!stretch.folder.empty()) each["folder"] = stretch.folder;
  }
  return list;
}

bool RunHistory::includes(const RunHistory& checkpoint, const std::string& folder) const {
  const Stretch& saver = checkpoint.stretches_.back();
  // Jobs without a name are known by their folders alone.
  const auto saved_it = [&](const Stretch& own) {
    return own.job == saver.job && saver.last_step <= own.last_step && (!own.job.empty() || own.folder == folder);
  };
  // The run may have gone on elsewhere, and that checkpoint been copied here.
  const auto is_last_job = [&](const Stretch& theirs) { return theirs.job == last_job(); };
  return std::ranges::any_of(stretches_, saved_it) || std::ranges::any_of(checkpoint.stretches_, is_last_job);
}

int64_t RunHistory::last_shared_step(const RunHistory& other) const {
  int64_t step = -1;
  for (size_t i = 0; i < std::min(stretches_.size(), other.stretches_.size()); ++i) {
    const Stretch& own = stretches_[i];
    const Stretch& theirs = other.stretches_[i];
    if (own.job != theirs.job || (own.job.empty() && own.folder != theirs.folder)) break;
    step = std::min(own.last_step, theirs.last_step);
  }
  return step;
}

}  // namespace partita
