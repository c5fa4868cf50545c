#include "comm/watchdog.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "comm/launcher_line.h"
#include "comm/processor_use.h"
#include "core/progress.h"

// Ten times a second, the watchdog's thread advances the detector by the time that has passed, notes where this rank is
// and whether it has made progress, and asks for a verdict. The ControlChannel's thread sends this rank's heartbeat and
// feeds in those of its peers. A watchdog is in one of four states:
//  - Watching: there is no verdict. It tells the launcher of a peer that falls silent, in case mpirun ends the job
//    first.
//  - Catching up: the process was suspended past the time-out, so it says nothing until fresh heartbeats can have come.
//  - Giving up: give_up has left a message, which is due after its delay.
//  - Ending: it has called end_job with a verdict or that message, and the process exits within five seconds.
// Rank 0 waits for the time-out, rank 1 a little longer and the others longer still, so that only one of them speaks.
namespace partita {
namespace {

// Tells the launcher that this rank lives. It does so seldom, since a full socket would drop the notes that matter
// more.
class LauncherHeartbeat {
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

// Looks at the processor's use a few times in each time-out.
class ProgressGauge {
 public:
  bool has_progressed(double seconds, double timeout) {
    discount_this_thread();
    age_ += seconds;
    const bool has_worked = age_ >= timeout / 4 && use_.has_worked(std::exchange(age_, 0));
    return take_progress() || has_worked;
  }

 private:
  ProcessorUse use_;
  double age_ = 0;
};

}  // namespace

double initial_timeout() {
  const char* seconds = std::getenv(kTimeoutVariable);
  return seconds != nullptr ? std::max(std::atof(seconds), 1.0) : kDefaultTimeout;
}

HangDetector::HangDetector(int rank) : rank_(rank), own_{fmt::format("rank {}", rank)} {}

void HangDetector::listen_to(int rank) { peers_[rank] = {{fmt::format("rank {}", rank), "in the start of MPI"}}; }

void HangDetector::hear(int rank, Heartbeat heartbeat) { peers_[rank] = {std::move(heartbeat)}; }

void HangDetector::advance(double seconds, Whereabouts own, bool has_progressed) {
  own_.waited = own.wait != 0 && own.wait == wait_ ? own_.waited + seconds : 0;
  // However long a program was idle, a call has the whole time-out.
  own_.stalled = has_progressed || own.is_between_calls != own_.is_between_calls ? 0 : own_.stalled + seconds;
  own_.is_between_calls = own.is_between_calls;
  own_.place = std::move(own.place);
  wait_ = own.wait;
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

std::vector<const Heartbeat*> HangDetector::all_heartbeats() const {
  std::vector<const Heartbeat*> heartbeats{&own_};
  for (const auto& peer : peers_) heartbeats.push_back(&peer.second.heartbeat);
  return heartbeats;
}

std::optional<std::string> HangDetector::verdict() const {
  constexpr std::string_view kRemedy = "ddp_timeout sets the limit";
  if (is_catching_up()) return std::nullopt;
  // Rank 0 speaks if it can, and else rank 1. The others end unasked only if they are cut off from both.
  const double patience = timeout_ + (rank_ == 0 ? 0 : rank_ == 1 ? 3 : 8);
  const Peer* silent = most_silent();
  if (silent == nullptr) {
    if (own_.stalled < patience || own_.is_between_calls) return std::nullopt;
    if (wait_ == 0)
      return fmt::format("the job has made no progress for {:.0f} s {}; {}", own_.stalled, own_.place, kRemedy);
    return fmt::format("{} has waited {:.0f} s {}, so another rank is stopped or cut off; {}", own_.name, own_.waited,
                       own_.place, kRemedy);
  }
  const std::vector<const Heartbeat*> heartbeats = all_heartbeats();
  const double stalled = std::ranges::min(heartbeats, {}, &Heartbeat::stalled)->stalled;
  const bool is_stuck = stalled >= patience && !std::ranges::all_of(heartbeats, &Heartbeat::is_between_calls);
  if (silent->silence < patience && (rank_ != 0 || !is_stuck)) return std::nullopt;
  if (silent->silence >= timeout_ / 2) {
    return fmt::format(
        "{} has not answered for {:.0f} s, so it is stopped, or its host or link is down; it was last seen {}, and {} "
        "is {}; {}",
        silent->heartbeat.name, silent->silence, silent->heartbeat.place, own_.name, own_.place, kRemedy);
  }
  const Heartbeat* waiter = std::ranges::max(heartbeats, {}, &Heartbeat::waited);
  const Heartbeat* laggard = std::ranges::min(heartbeats, {}, &Heartbeat::waited);
  if (waiter->waited == 0) {
    const Heartbeat* inside = std::ranges::min(heartbeats, {}, &Heartbeat::is_between_calls);
    return fmt::format("no rank has made progress for {:.0f} s, and {} is stuck {}; {}", stalled, inside->name,
                       inside->place, kRemedy);
  }
  if (laggard->waited >= timeout_ / 2) {
    return fmt::format("every rank is stuck, and {} has waited {:.0f} s {}; {}", waiter->name, waiter->waited,
                       waiter->place, kRemedy);
  }
  return fmt::format("{} is stuck {}, and {} has waited {:.0f} s for it {}; {}", laggard->name, laggard->place,
                     waiter->name, waiter->waited, waiter->place, kRemedy);
}

Watchdog::Watchdog(int rank, bool answers_launcher, EndJob end_job) : end_job_(std::move(end_job)), detector_(rank) {
  detector_.set_timeout(initial_timeout());
  thread_ = std::thread([this, answers_launcher] { watch(answers_launcher); });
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
  delay_ = seconds;
  changed_.notify_one();
}

void Watchdog::watch(bool answers_launcher) {
  using namespace std::chrono;
  constexpr double kLongestTick = 0.5;  // any more was spent suspended
  constexpr double kSuspiciousSilence = 0.5;
  LauncherHeartbeat launcher_heartbeat;
  ProgressGauge gauge;
  std::unique_lock lock(mutex_);
  for (auto last = steady_clock::now(); !is_closing_;) {
    const auto now = steady_clock::now();
    const double elapsed = duration<double>(now - std::exchange(last, now)).count();
    const double seconds = std::min(elapsed, kLongestTick);
    detector_.advance(seconds, own_whereabouts(), gauge.has_progressed(seconds, detector_.timeout()));
    detector_.wake(elapsed);
    if (answers_launcher) launcher_heartbeat.advance(elapsed, detector_.timeout());
    if (message_) delay_ -= seconds;
    const bool is_due = message_ && delay_ <= 0 && !detector_.is_catching_up();
    if (const auto message = is_due ? message_ : detector_.verdict()) {
      lock.unlock();
      // The message may have to go to the very disk or pipe that has stalled.
      std::thread([] {
        std::this_thread::sleep_for(5s);
        std::_Exit(1);
      }).detach();
      return end_job_(*message);
    }
    if (const auto* peer = detector_.most_silent(); peer != nullptr && peer->silence > kSuspiciousSilence) {
      tell_launcher({LauncherNote::Kind::silence, peer->silence, peer->heartbeat.name, peer->heartbeat.place});
    }
    changed_.wait_for(lock, 100ms);
  }
  if (answers_launcher) tell_launcher({LauncherNote::Kind::alive, 0});
}

}  // namespace partita
