#pragma once

#include <cstdint>
#include <string>

#include "core/stopwatch.h"

namespace partita {

// Set by the launcher, since a rank's standard error is a pipe to mpirun even when the user has a terminal.
constexpr const char* kTerminalVariable = "PARTITA_STDERR_IS_TERMINAL";

// On standard error: one line that is redrawn on a terminal, and a line every few seconds in a log.
class ProgressBar {
 public:
  // `first` were done before it began.
  ProgressBar(const char* activity, int64_t total, const char* unit = "rows", int64_t first = 0);
  void show(int64_t done, const std::string& detail = "");
  // Prints a line of its own, if there is any text, and leaves the cursor on an empty one.
  void interject(const std::string& text) const;

 private:
  const char* activity_;
  int64_t total_;
  const char* unit_;
  int64_t first_;
  bool on_terminal_;
  Stopwatch stopwatch_;
  double shown_at_ = 0;
};

}  // namespace partita
