#include "comm/processor_use.h"

#include <unistd.h>

#include <atomic>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>
#include <utility>

#include "core/progress.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

std::atomic<double> discounted_seconds = 0;

struct Usage {
  int64_t ticks = 0;
  int64_t written = 0;  // by descendants
};

// With those of the children that it has reaped. A process that has just gone gives 0.
int64_t ticks_of(const fs::path& process) {
  constexpr int kFieldsBeforeTimes = 11;  // after the name, which may hold anything
  constexpr int kTimes = 4;
  std::string line;
  std::getline(std::ifstream(process / "stat"), line);
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int i = 0; i < kFieldsBeforeTimes; ++i) fields >> skipped;
  int64_t sum = 0;
  for (int64_t i = 0, ticks = 0; i < kTimes && fields >> ticks; ++i) sum += ticks;
  return sum;
}

int64_t bytes_written_by(const fs::path& process) {
  std::ifstream counts(process / "io");
  std::string name;
  for (int64_t count = 0; counts >> name >> count;) {
    if (name == "wchar:") return count;
  }
  return 0;
}

void add_family(const fs::path& process, Usage& usage) {
  usage.ticks += ticks_of(process);
  std::error_code gone;
  for (fs::directory_iterator thread(process / "task", gone); thread != fs::directory_iterator();
       thread.increment(gone)) {
    std::ifstream children(thread->path() / "children");
    for (std::string child; children >> child;) {
      usage.written += bytes_written_by("/proc/" + child);
      add_family("/proc/" + child, usage);
    }
  }
}

}  // namespace

bool ProcessorUse::has_worked(double seconds) {
  constexpr double kLeastShare = 0.05;  // a loop that sleeps between its looks stays below it
  Usage usage;
  add_family("/proc/self", usage);
  const double used = static_cast<double>(usage.ticks) / static_cast<double>(sysconf(_SC_CLK_TCK)) - discounted_seconds;
  const bool has_computed = used - std::exchange(used_, used) >= kLeastShare * seconds && !is_polling();
  return usage.written > std::exchange(written_, usage.written) || has_computed;
}

void discount_this_thread() {
  thread_local double counted = 0;
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  const double used = static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  discounted_seconds += used - std::exchange(counted, used);
}

}  // namespace partita
