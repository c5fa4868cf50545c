#include "comm/mpi/control_channel.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <set>
#include <sstream>

#include "comm/launcher_line.h"
#include "comm/mpi/requests.h"
#include "comm/processor_use.h"
#include "comm/rank_log.h"

namespace partita::mpi {

using namespace std::chrono_literals;

ControlChannel::ControlChannel(const Placement& placement, Watchdog& watchdog)
    : placement_(placement), watchdog_(watchdog), communicator_(duplicate_world()) {
  for (int rank = 0; rank < placement.size; ++rank) {
    if ((rank == 0) != (placement.rank == 0)) peers_.push_back(rank);
  }
  watchdog.with_detector([&](HangDetector& detector) {
    detector.set_name(name_rank(placement));
    for (const int rank : peers_) detector.listen_to(rank);
  });
  thread_ = std::thread([this] { work(); });
}

void ControlChannel::raise_alarm(const std::string& message) { post({0}, kAlarm, message); }

void ControlChannel::dismiss_others() {
  std::vector<int> others;
  for (int rank = 0; rank < placement_.size; ++rank) {
    if (rank != placement_.rank) others.push_back(rank);
  }
  post(others, kExitQuietly);
  if (!others.empty()) std::this_thread::sleep_for(100ms);
}

void ControlChannel::answer_with(const World::Answer& answer) {
  const std::lock_guard lock(mutex_);
  answer_ = answer;
}

std::string ControlChannel::ask_root(const std::string& question) {
  std::unique_lock lock(mutex_);
  std::future<std::string> reply = (reply_ = {}).get_future();
  lock.unlock();
  post({0}, kQuestion, question);
  return reply.get();
}

void ControlChannel::close() {
  {
    const std::lock_guard lock(mutex_);
    for (const int rank : peers_) outbox_.push_back({rank, {kFarewell}});
    is_closing_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void ControlChannel::post(const std::vector<int>& ranks, Kind kind, const std::string& text) {
  const std::lock_guard lock(mutex_);
  for (const int rank : ranks) {
    if (!is_closing_) outbox_.push_back({rank, static_cast<char>(kind) + text});
  }
  changed_.notify_one();
}

void ControlChannel::work() {
  // Rank 0 then handles at most 4,000 heartbeats a second.
  const auto period = std::max<std::chrono::microseconds>(100ms, placement_.size * 500us);
  for (auto due = std::chrono::steady_clock::now();;) {
    if (const auto now = std::chrono::steady_clock::now(); now >= due) {
      due = now + period;
      post_heartbeats();
    }
    send();
    receive();
    discount_this_thread();
    std::unique_lock lock(mutex_);
    if (is_closing_ && outbox_.empty() && sent_.empty() && farewells_ == peers_.size()) return;
    if (outbox_.empty()) changed_.wait_for(lock, is_closing_ || !sent_.empty() ? 1ms : 50ms);
  }
}

// A rank that takes none gets no more.
void ControlChannel::post_heartbeats() {
  std::set<int> busy;
  for (const Message& message : sent_) busy.insert(message.rank);
  std::vector<int> ready = peers_;
  std::erase_if(ready, [&](int rank) { return busy.contains(rank); });
  const Heartbeat own = watchdog_.with_detector([](HangDetector& detector) { return detector.own_heartbeat(); });
  post(ready, kHeartbeat,
       fmt::format("{} {} {} {}\n{}", own.waited, own.stalled, own.is_between_calls ? 1 : 0, own.name, own.place));
}

// Failures are passed over: to the watchdog, they are silence.
void ControlChannel::send() {
  std::list<Message> messages;
  {
    const std::lock_guard lock(mutex_);
    messages.swap(outbox_);
  }
  for (Message& message : messages) {
    MPI_Isend(message.text.data(), static_cast<int>(message.text.size()), MPI_BYTE, message.rank, 0, communicator_,
              &message.request);
  }
  sent_.splice(sent_.end(), messages);
  sent_.remove_if([](Message& message) {
    int is_done = 0;
    return MPI_Test(&message.request, &is_done, MPI_STATUS_IGNORE) != MPI_SUCCESS || is_done != 0;
  });
}

void ControlChannel::receive() {
  // A probe that finds nothing may be the one that brings a message in.
  for (int misses = 0; misses < 2;) {
    int has_arrived = 0;
    MPI_Status status{};
    MPI_Iprobe(MPI_ANY_SOURCE, 0, communicator_, &has_arrived, &status);
    misses = has_arrived != 0 ? 0 : misses + 1;
    if (has_arrived == 0) continue;
    int length = 0;
    MPI_Get_count(&status, MPI_BYTE, &length);
    std::string text(length, '\0');
    const int rank = status.MPI_SOURCE;
    MPI_Recv(text.data(), length, MPI_BYTE, rank, 0, communicator_, MPI_STATUS_IGNORE);
    take(rank, static_cast<Kind>(text[0]), text.substr(1));
  }
}

void ControlChannel::take(int rank, Kind kind, std::string text) {
  if (kind == kHeartbeat) {
    std::istringstream words(text);
    Heartbeat heartbeat;
    words >> heartbeat.waited >> heartbeat.stalled >> heartbeat.is_between_calls;
    std::getline(std::getline(words.ignore(), heartbeat.name), heartbeat.place);
    watchdog_.with_detector([&](HangDetector& detector) { detector.hear(rank, std::move(heartbeat)); });
  } else if (kind == kAlarm) {
    watchdog_.give_up(std::move(text));
  } else if (kind == kQuestion) {
    std::unique_lock lock(mutex_);
    const World::Answer answer = answer_;
    lock.unlock();
    post({rank}, kReply, answer ? answer(text) : "");
  } else if (kind == kReply) {
    const std::lock_guard lock(mutex_);
    reply_.set_value(std::move(text));
  } else if (kind == kFarewell) {
    ++farewells_;
    watchdog_.with_detector([&](HangDetector& detector) { detector.forget(rank); });
  } else if (kind == kExitQuietly) {
    log_for_rank(fmt::format("rank {} has ended the job", rank));
    tell_launcher({LauncherNote::Kind::failed});
    std::_Exit(1);
  }
}

}  // namespace partita::mpi
