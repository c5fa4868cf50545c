#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "comm/waiting.h"

namespace partita {

// ddp_timeout's default, in seconds, and the variable that gives it to a rank before it has read its job.
constexpr int kDefaultTimeout = 1800;
constexpr const char* kTimeoutVariable = "PARTITA_TIMEOUT";
// Whichever of the two holds.
double initial_timeout();

// What a rank says of itself, many times a second.
struct Pulse {
  std::string name;
  std::string place;
  double waited = 0;   // seconds, in its oldest open wait
  double stalled = 0;  // seconds since its last progress
  bool is_between_calls = false;
};

// Decides when a job would hang, and says why: a rank is silent, or none makes progress while one is inside
// Partita. Rank 0 listens to all the
// others, and they to it. It knows no clock, so time that the whole job spends suspended need not count.
class HangDetector {
 public:
  explicit HangDetector(int rank);

  void set_timeout(double seconds) { timeout_ = seconds; }
  double timeout() const { return timeout_; }
  void set_name(std::string name) { own_.name = std::move(name); }
  void listen_to(int rank);
  void forget(int rank) { peers_.erase(rank); }
  void hear(int rank, Pulse pulse);
  void advance(double seconds, Whereabouts own, bool has_progressed);
  // A rank that slept past the time-out may have been given up, and woken by mpirun only to be ended. It catches up
  // before it speaks, since the job has its message and the pulses that wait for it are old.
  void wake(double seconds_asleep);
  bool is_catching_up() const { return catching_up_ > 0; }

  struct Peer {
    Pulse pulse;
    double silence = 0;
  };
  const Pulse& own_pulse() const { return own_; }
  // Null if it listens to none.
  const Peer* most_silent() const;
  std::optional<std::string> verdict() const;

 private:
  std::vector<const Pulse*> all_pulses() const;

  int rank_;
  double timeout_ = kDefaultTimeout;
  Pulse own_;
  int64_t wait_ = 0;
  double catching_up_ = 0;  // seconds left
  std::map<int, Peer> peers_;
};

// Runs a HangDetector on a thread that never calls MPI, which may itself be stuck. That thread alone ends the job, so a
// rank gives one message.
class Watchdog {
 public:
  using EndJob = std::function<void(const std::string& message)>;  // it must not return

  Watchdog(int rank, bool answers_launcher, EndJob end_job);
  ~Watchdog();

  template <typename Use>
  auto with_detector(Use use) {
    const std::lock_guard lock(mutex_);
    return use(detector_);
  }
  // Ends the job after `seconds`, unless that has been asked already.
  void give_up(std::string message, double seconds = 0);

 private:
  void watch(bool answers_launcher);

  EndJob end_job_;
  std::mutex mutex_;
  std::condition_variable changed_;
  HangDetector detector_;
  std::optional<std::string> message_;
  double reprieve_ = 0;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace partita
