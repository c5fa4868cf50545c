#pragma once

#include <exception>
#include <functional>
#include <string>
#include <vector>

#include "comm/world.h"
#include "io/checksum.h"
#include "io/settings.h"

// Ranks and threads share the slow part of reading rows. Every rank still parses them all.
namespace partita {

// The ranks that read the same rows. They do so inside a check that any may leave with an error, and their rows may
// differ by mistake. So each exchange also says whether all are still at the same point, and if not, the team ends.
class ReadingTeam {
 public:
  // Thrown on every rank that is still in the team. Each must then read by itself.
  struct Ended : std::exception {};

  ReadingTeam() = default;  // of one rank
  explicit ReadingTeam(World& world);

  Placement placement() const { return world_ != nullptr ? world_->placement() : Placement(); }
  int threads() const { return threads_; }
  // Collective. Every rank's `bytes`, if all give the same `point`.
  std::vector<std::string> exchange(const std::string& point, std::string bytes);
  bool all(const std::string& point, bool holds);
  // A rank must call it before any other collective, unless the team has ended.
  void leave();

 private:
  World* world_ = nullptr;  // null once it is alone
  int threads_ = 1;
};

// Takes a task for each row, and gives back their results in order.
class RowTasks {
 public:
  // It may throw InputError. That is thrown again in the task's turn.
  using Task = std::function<std::string()>;

  // `settings` has all else that the results depend on.
  RowTasks(ReadingTeam& team, const Checksum& settings, std::function<void(std::string)> take)
      : team_(team), point_(settings), take_(std::move(take)) {}

  void add(const Settings& row, Task task);
  // Runs those that wait.
  void finish();

 private:
  struct Outcome {
    bool has_failed = false;
    std::string bytes;  // or the message

    friend auto fields(Outcome& outcome) { return std::tie(outcome.has_failed, outcome.bytes); }
  };

  // Every `step`th from `first`, as far as the first that fails.
  static std::vector<Outcome> run(const std::vector<Task>& tasks, int first, int step, int threads);

  ReadingTeam& team_;
  Checksum point_;
  std::function<void(std::string)> take_;
  std::vector<Task> waiting_;
  int64_t waiting_bytes_ = 0;
};

}  // namespace partita
