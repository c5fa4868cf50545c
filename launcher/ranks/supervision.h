#pragma once

#include "comm/launcher_line.h"
#include "io/process.h"
#include "launcher/ranks/launch.h"

// Seeing one run of mpirun to its end, however its ranks and links behave.
namespace partita {

// An exit status of this plus a signal's number means that the signal ended the job.
constexpr int kSignalled = 128;

enum class RankWork {
  command,
  conversation,  // a command whose rank 0 reads standard input as it comes
  training,      // a SIGTERM reaches the ranks as SIGUSR1, and they get all the time they need
  program,       // a user's, whose exit status may be any
};

struct Ending {
  int status = 0;
  bool is_fault = false;  // and neither success, a refusal, nor a signal to stop
};

// Passes signals on, and gives the message for a fault that no rank could report. After a failure, no process of the
// job is left on this host.
Ending supervise(const Command& mpirun, const LauncherLine& line, RankWork work, const Launch& launch);

}  // namespace partita
