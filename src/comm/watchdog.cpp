#include "comm/watchdog.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "comm/launcher_line.h"
#include "comm/waiting.h"

namespace partita {
namespace {

// Tells the launcher that this rank lives. It does so seldom, since a full socket would drop the notes that matter
// more.
class Reassurance {
 public:
  void advance(double seconds, double timeout) {
    const double interval = timeout / 4;
    age_ += seconds;
    if (std::exchange(timeout_, timeout) == timeout && age_ < interval) return;
    tell_launcher({LauncherNote::Kind::alive, interval + timeout});
    age_ = 0;
  }

 private:
  double age_ = 0;
  double timeout_ = 0;
};

}  // namespace

HangDetector::HangDetector(int rank) : rank_(rank), own_{fmt::format("rank {}", rank)} {}

void HangDetector::listen_to(int rank) { peers_[rank] = {{fmt::format("rank {}", rank), "in the start of MPI"}}; }

void HangDetector::hear(int rank, Pulse pulse) { peers_[rank] = {std::move(pulse)}; }

void HangDetector::advance(double seconds, int64_t wait, std::string place) {
  own_.waited = wait != 0 && wait == wait_ ? own_.waited + seconds : 0;
  own_.place = std::move(place);
  wait_ = wait;
  catching_up_ -= seconds;
  for (auto& peer : peers_) peer.second.silence += seconds;
}

void HangDetector::wake(double seconds_asleep) {
  constexpr double kLongerThanMpirunsGrace = 3;
  if (seconds_asleep >= timeout_) catching_up_ = kLongerThanMpirunsGrace;
}

const HangDetector::Peer* HangDetector::most_silent() const {
  const auto found = std::ranges::max_element(peers_, {}, [](const auto& peer) { return peer.second.silence; });
  return found == peers_.end() ? nullptr : &found->second;
}

std::optional<std::string> HangDetector::verdict() const {
  constexpr std::string_view kRemedy = "ddp_timeout sets the limit";
  if (is_catching_up()) return std::nullopt;
  // Rank 0 speaks if it can, and else rank 1. The others end unasked only if they are cut off from both.
  const double patience = timeout_ + (rank_ == 0 ? 0 : rank_ == 1 ? 3 : 8);
  const Peer* silent = most_silent();
  if (silent == nullptr) {
    if (own_.waited < patience) return std::nullopt;
    return fmt::format("{} has waited {:.0f} s {}, so another rank is stopped or cut off; {}", own_.name, own_.waited,
                       own_.place, kRemedy);
  }
  const Pulse* waiter = &own_;
  const Pulse* laggard = &own_;
  for (const auto& [rank, peer] : peers_) {
    if (peer.pulse.waited > waiter->waited) waiter = &peer.pulse;
    if (peer.pulse.waited < laggard->waited) laggard = &peer.pulse;
  }
  if (silent->silence < patience && (rank_ != 0 || waiter->waited < patience)) return std::nullopt;
  if (silent->silence >= timeout_ / 2) {
    return fmt::format(
        "{} has not answered for {:.0f} s, so it is stopped, or its host or link is down; it was last seen {}, and {} "
        "is {}; {}",
        silent->pulse.name, silent->silence, silent->pulse.place, own_.name, own_.place, kRemedy);
  }
  if (laggard->waited >= timeout_ / 2) {
    return fmt::format("every rank is stuck, and {} has waited {:.0f} s {}; {}", waiter->name, waiter->waited,
                       waiter->place, kRemedy);
  }
  return fmt::format("{} is stuck {}, and {} has waited {:.0f} s for it {}; {}", laggard->name, laggard->place,
                     waiter->name, waiter->waited, waiter->place, kRemedy);
}

Watchdog::Watchdog(int rank, EndJob end_job) : end_job_(std::move(end_job)), detector_(rank) {
  if (const char* seconds = std::getenv(kTimeoutVariable)) detector_.set_timeout(std::max(std::atof(seconds), 1.0));
  thread_ = std::thread([this, rank] { watch(rank == 0); });
}

Watchdog::~Watchdog() {
  with_detector([this](HangDetector& /*detector*/) { is_closing_ = true; });
  changed_.notify_one();
  thread_.join();
}

void Watchdog::give_up(std::string message, double seconds) {
  const std::lock_guard lock(mutex_);
  if (message_) return;
  message_ = std::move(message);
  reprieve_ = seconds;
  changed_.notify_one();
}

void Watchdog::watch(bool answers_launcher) {
  using namespace std::chrono;
  constexpr double kLongestTick = 0.5;  // any more was spent suspended
  constexpr double kSuspiciousSilence = 0.5;
  Reassurance reassurance;
  std::unique_lock lock(mutex_);
  for (auto last = steady_clock::now(); !is_closing_;) {
    const auto now = steady_clock::now();
    const double elapsed = duration<double>(now - std::exchange(last, now)).count();
    const double seconds = std::min(elapsed, kLongestTick);
    Whereabouts own = own_whereabouts();
    detector_.advance(seconds, own.wait, std::move(own.place));
    detector_.wake(elapsed);
    if (answers_launcher) reassurance.advance(elapsed, detector_.timeout());
    if (message_) reprieve_ -= seconds;
    const bool is_due = message_ && reprieve_ <= 0 && !detector_.is_catching_up();
    if (const auto message = is_due ? message_ : detector_.verdict()) {
      lock.unlock();
      return end_job_(*message);
    }
    if (const auto* peer = detector_.most_silent(); peer != nullptr && peer->silence > kSuspiciousSilence) {
      tell_launcher({LauncherNote::Kind::silence, peer->silence, peer->pulse.name, peer->pulse.place});
    }
    changed_.wait_for(lock, 100ms);
  }
  if (answers_launcher) tell_launcher({LauncherNote::Kind::alive, 0});
}

}  // namespace partita
