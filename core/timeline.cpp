#include "core/timeline.h"

#include <chrono>

#ifdef PARTITA_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace partita {
namespace {

// The first pass also pays for loading kernels and touching memory.
constexpr int kTimedPasses = 3;

}  // namespace

Timeline::Timeline(Device& device) : device_(device), clock_(device.make_clock()), is_timing_(clock_ != nullptr) {
  if (!clock_) return;
  mark(Lane::compute);
  device.compute().synchronize();
  origin_ = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

bool Timeline::times_next(const std::string& pass) const {
  const auto timed = timed_passes_.find(pass);
  return clock_ && (timed == timed_passes_.end() || timed->second < kTimedPasses);
}

void Timeline::begin_pass(const std::string& name) {
  is_timing_ = times_next(name);
  if (is_timing_) ++timed_passes_[name];
  begin(Lane::passes, name);
}

void Timeline::begin(Lane lane, const std::string& name) {
#ifdef PARTITA_NVTX
  nvtxRangePushA((lane == Lane::gathers ? "gather " + name : name).c_str());
#endif
  if (!is_timing_) return;
  open_.at(static_cast<size_t>(lane)) = spans_.size();
  spans_.push_back({name, lane, mark(lane)});
}

void Timeline::end(Lane lane) noexcept {
#ifdef PARTITA_NVTX
  nvtxRangePop();
#endif
  if (is_timing_) spans_[open_[static_cast<size_t>(lane)]].end = mark(lane);
}

size_t Timeline::mark(Lane lane) {
  clock_->mark(lane == Lane::gathers ? device_.transfer() : device_.compute());
  return marks_++;
}

std::vector<Timeline::Span> Timeline::read() const {
  if (!clock_) return {};
  device_.transfer().synchronize();
  device_.compute().synchronize();
  const std::vector<double> seconds = clock_->read();
  std::vector<Span> spans;
  for (const auto& [name, lane, start, end] : spans_) {
    if (end > 0) spans.push_back({name, lane, origin_ + seconds[start], origin_ + seconds[end]});
  }
  return spans;
}

}  // namespace partita
