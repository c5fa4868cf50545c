#pragma once

#include <cstdint>

namespace partita {

// Tells the watchdog, from CPU time, whether code that reports no progress is working: a user's function, a library,
// one long kernel, or a child process.
class ProcessorUse {
 public:
  // Whether, in the `seconds` since the last call, this process and its descendants have used a twentieth of a core,
  // or a descendant has written anything, as a download does.
  bool has_worked(double seconds);

 private:
  double used_ = 0;
  int64_t written_ = 0;
};

// Keeps the calling thread's CPU time so far from counting as work. A thread that polls all through a job calls this
// often.
void discount_this_thread();

}  // namespace partita
