#include "runtime/data/shared_reading.h"

#include <sched.h>

#include <atomic>
#include <future>

#include "core/host_limits.h"
#include "core/progress.h"
#include "core/tensor.h"

namespace partita {
namespace {

constexpr int64_t kRowsOfThread = 256;  // at a time; fewer rows in all are not worth sharing
constexpr int64_t kMostRows = 1 << 15;
constexpr int64_t kMostBytes = 1 << 25;

// Returns about how much memory it takes.
int64_t add_value(const Json& value, Checksum& sum) {
  int64_t bytes = sizeof(Json);
  if (value.is_string()) {
    sum.add(value.get_ref<const std::string&>());
    bytes += std::ssize(value.get_ref<const std::string&>());
  } else if (value.is_structured()) {
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (value.is_object()) sum.add(item.key());
      bytes += add_value(*item, sum);
    }
    sum.add_bytes(&bytes, sizeof(bytes));
  } else {
    sum.add(std::array{value.is_null()      ? -0.0
                       : value.is_boolean() ? static_cast<double>(value.get<bool>())
                                            : value.get<double>()});
  }
  return bytes;
}

}  // namespace

ReadingTeam::ReadingTeam(World& world) : world_(world.placement().size > 1 ? &world : nullptr) {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  const int64_t of_host = std::min<int64_t>(std::thread::hardware_concurrency(), core_quota());
  const int64_t own = std::min<int64_t>(CPU_COUNT(&cores), of_host / world.placement().local_size);
  threads_ = static_cast<int>(std::clamp<int64_t>(own, 1, kMostRows / kRowsOfThread / 4));
}

std::vector<std::string> ReadingTeam::exchange(const std::string& point, std::string bytes) {
  if (world_ == nullptr) return {std::move(bytes)};
  std::vector<std::string> all;
  for (auto& [their_point, theirs] : world_->all_gather(std::pair{point, std::move(bytes)})) {
    if (their_point != point) world_ = nullptr;
    all.push_back(std::move(theirs));
  }
  if (world_ == nullptr) throw Ended();
  return all;
}

bool ReadingTeam::all(const std::string& point, bool holds) {
  const std::vector<std::string> answers = exchange(point, holds ? "" : "no");
  return std::ranges::all_of(answers, &std::string::empty);
}

void ReadingTeam::leave() {
  if (World* world = std::exchange(world_, nullptr)) world->all_gather(std::pair<std::string, std::string>());
}

// Hosts may differ in their threads, so a team's batches do not depend on those.
void RowTasks::add(const Settings& row, Task task) {
  waiting_.push_back(std::move(task));
  waiting_bytes_ += add_value(row.values(), point_);
  if (std::ssize(waiting_) == std::min(kMostRows, 16 * kRowsOfThread * team_.placement().size) ||
      waiting_bytes_ >= kMostBytes)
    finish();
}

void RowTasks::finish() {
  const std::vector<Task> tasks = std::exchange(waiting_, {});
  const bool are_few = std::exchange(waiting_bytes_, 0) < kMostBytes && std::ssize(tasks) < kRowsOfThread;
  const Placement placement = are_few ? Placement() : team_.placement();
  std::vector<std::vector<Outcome>> by_rank{run(tasks, placement.rank, placement.size, are_few ? 1 : team_.threads())};
  if (placement.size > 1) {
    std::vector<std::string> packed = team_.exchange(point_.text(), pack(std::move(by_rank.front())));
    by_rank.clear();
    for (std::string& each : packed) by_rank.push_back(unpack<std::vector<Outcome>>(std::move(each)));
  }
  for (size_t row = 0; row < tasks.size(); ++row) {
    Outcome& outcome = by_rank[row % placement.size][row / placement.size];
    if (outcome.has_failed) throw InputError("{}", outcome.bytes);
    take_(std::move(outcome.bytes));
  }
}

std::vector<RowTasks::Outcome> RowTasks::run(const std::vector<Task>& tasks, int first, int step, int threads) {
  std::vector<Outcome> outcomes(ceil_div(std::max<int64_t>(std::ssize(tasks) - first, 0), step));
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t index = next++; index < outcomes.size(); index = next++) {
      try {
        outcomes[index].bytes = tasks[first + index * step]();
        note_progress();
      } catch (const InputError& error) {
        outcomes[index] = {true, error.what()};
        next = outcomes.size();
      }
    }
  };
  std::vector<std::future<void>> helpers(threads - 1);
  for (std::future<void>& helper : helpers) helper = std::async(std::launch::async, work);
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return outcomes;
}

}  // namespace partita
