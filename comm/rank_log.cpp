#include "comm/rank_log.h"

#include <fmt/chrono.h>

#include <atomic>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <fstream>
#include <mutex>
#include <utility>

#include "core/error.h"

namespace partita {
namespace {

std::mutex log_mutex;
std::ofstream log_file;
std::string waiting_lines;

// Flushed, since a failing rank exits without unwinding.
void write_waiting_lines() {
  if (log_file.is_open()) log_file << std::exchange(waiting_lines, "") << std::flush;
}

}  // namespace

void log_for_rank(const std::string& text) {
  const std::lock_guard lock(log_mutex);
  waiting_lines += fmt::format("{:%FT%TZ} {}\n", fmt::gmtime(std::time(nullptr)), as_message(text));
  write_waiting_lines();
}

void log_progress(const std::string& text) {
  constexpr std::time_t kSecondsApart = 10;
  static std::atomic<std::time_t> due{0};
  if (std::time(nullptr) < due) return;
  due = std::time(nullptr) + kSecondsApart;
  log_for_rank(text);
}

void open_rank_log(const std::filesystem::path& path) {
  const std::lock_guard lock(log_mutex);
  log_file = std::ofstream(path, std::ios::app);
  if (!log_file) throw InputError("cannot write {}: {}", path.string(), std::strerror(errno));
  write_waiting_lines();
}

}  // namespace partita
