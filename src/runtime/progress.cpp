#include "runtime/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

namespace partita {
namespace {

constexpr int64_t kWidth = 24;

std::string clock_text(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  return fmt::format("{}:{:02}", whole / 60, whole % 60);
}

}  // namespace

ProgressBar::ProgressBar(const char* activity, int64_t total)
    : activity_(activity),
      total_(total),
      on_terminal_(isatty(STDERR_FILENO) != 0 || std::getenv(kTerminalVariable) != nullptr) {
  if (on_terminal_) show(0);
}

void ProgressBar::show(int64_t done) {
  const double now = stopwatch_.seconds();
  if (done > 0 && done < total_ && now - shown_at_ < (on_terminal_ ? 0.1 : 10)) return;
  shown_at_ = now;
  std::string line = fmt::format("{} {:3}% [{:<{}}] {}/{} rows, {}", activity_, 100 * done / total_,
                                 std::string(kWidth * done / total_, '#'), kWidth, done, total_, clock_text(now));
  if (done > 0 && done < total_) {
    line += fmt::format(", {} left", clock_text(now * static_cast<double>(total_ - done) / static_cast<double>(done)));
  }
  if (on_terminal_) line = fmt::format("\r{}\x1b[K", line);
  fmt::print(stderr, "{}{}", line, on_terminal_ && done < total_ ? "" : "\n");
}

}  // namespace partita
