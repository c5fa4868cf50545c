#include "runtime/report/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "core/printable.h"

namespace partita {
namespace {

constexpr int64_t kWidth = 24;

std::string clock_text(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  return fmt::format("{}:{:02}", whole / 60, whole % 60);
}

}  // namespace

ProgressBar::ProgressBar(const char* activity, int64_t total, const char* unit, int64_t first)
    : activity_(activity),
      total_(total),
      unit_(unit),
      first_(first),
      on_terminal_(isatty(STDERR_FILENO) != 0 || std::getenv(kTerminalVariable) != nullptr) {
  if (on_terminal_) show(first);
}

void ProgressBar::show(int64_t done, const std::string& detail) {
  const double now = stopwatch_.seconds();
  if (done > first_ && done < total_ && now - shown_at_ < (on_terminal_ ? 0.1 : 10)) return;
  shown_at_ = now;
  std::string line = fmt::format("{} {:3}% [{:<{}}] {}/{} {}, {}{}", activity_, 100 * done / total_,
                                 std::string(kWidth * done / total_, '#'), kWidth, done, total_, unit_,
                                 detail.empty() ? "" : detail + ", ", clock_text(now));
  if (done > first_ && done < total_) {
    line += fmt::format(", {} left",
                        clock_text(now * static_cast<double>(total_ - done) / static_cast<double>(done - first_)));
  }
  if (on_terminal_) line = fmt::format("\r{}\x1b[K", line);
  fmt::print(stderr, "{}{}", line, on_terminal_ && done < total_ ? "" : "\n");
}

void ProgressBar::interject(const std::string& text) const {
  fmt::print(stderr, "{}{}{}", on_terminal_ ? "\r\x1b[K" : "", printable(text), text.empty() ? "" : "\n");
}

}  // namespace partita
