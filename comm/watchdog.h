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
// The variable's value, or else the default.
double initial_timeout();

// What a rank reports of itself to its peers, many times a second.
struct Heartbeat {
  std::string name;
  std::string place;
  double waited = 0;   // seconds, in its oldest open wait
  double stalled = 0;  // seconds since its last progress
  bool is_between_calls = false;
};

// Decides when a job would hang, and says why: a rank is silent, or none makes progress while one is inside Partita.
// Rank 0 listens to all the others, and they to it. It has no clock or thread of its own, so time that the whole job
// spends suspended need not count.
class HangDetector {
 public:
  explicit HangDetector(int rank);

  void set_timeout(double seconds) { timeout_ = seconds; }
  double timeout() const { return timeout_; }
  void set_name(std::string name) { own_.name = std::move(name); }
  // A peer's silence counts from listen_to until forget, and starts again whenever it is heard.
  void listen_to(int rank);
  void forget(int rank) { peers_.erase(rank); }
  void hear(int rank, Heartbeat heartbeat);
  // Lets `seconds` pass, and updates this rank's own heartbeat.
  void advance(double seconds, Whereabouts own, bool has_progressed);
  // A rank that slept past the time-out may have been given up, and woken by mpirun only to be ended. It catches up
  // before it speaks, since the job has its message and the heartbeats that wait for it are old.
  void wake(double seconds_asleep);
  bool is_catching_up() const { return catching_up_ > 0; }

  struct Peer {
    Heartbeat heartbeat;
    double silence = 0;
  };
  const Heartbeat& own_heartbeat() const { return own_; }
  // The peer that has been silent for longest, or null if this rank listens to none.
  const Peer* most_silent() const;
  // The message with which to end the job, or none if it may go on.
  std::optional<std::string> verdict() const;

 private:
  std::vector<const Heartbeat*> all_heartbeats() const;

  int rank_;
  double timeout_ = kDefaultTimeout;
  Heartbeat own_;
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

  // Calls `use(detector)` under the lock, from any thread.
  template <typename Use>
  auto with_detector(Use use) {
    const std::lock_guard lock(mutex_);
    return use(detector_);
  }
  // Ends the job with `message` after `seconds`, unless that has been asked already.
  void give_up(std::string message, double seconds = 0);

 private:
  void watch(bool answers_launcher);

  EndJob end_job_;
  std::mutex mutex_;
  std::condition_variable changed_;
  HangDetector detector_;
  std::optional<std::string> message_;
  double delay_ = 0;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace partita
