#pragma once

// SIGTERM, as a scheduler sends before it pre-empts a job, and SIGUSR1, which mpirun passes on to its ranks.
namespace partita {

// They and Ctrl-C end this process, even as the first of a container, for which the system has no default.
void obey_signals();
// From now on they no longer end this process.
void catch_stop_signals();
// They end it again, and do so now if one has come.
void release_stop_signals();
bool stop_was_signalled();

}  // namespace partita
