#pragma once

#include <cstdint>

#include "runtime/stopwatch.h"

namespace partita {

// Set by the launcher, since a rank's standard error is a pipe to mpirun even when the user has a terminal.
constexpr const char* kTerminalVariable = "PARTITA_STDERR_IS_TERMINAL";

// On standard error: one line that is redrawn on a terminal, and a line every few seconds in a log.
class ProgressBar {
 public:
  ProgressBar(const char* activity, int64_t total);
  void show(int64_t done);

 private:
  const char* activity_;
  int64_t total_;
  bool on_terminal_;
  Stopwatch stopwatch_;
  double shown_at_ = 0;
};

}  // namespace partita
