#include "launcher/ranks/supervision.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <fstream>
#include <utility>

#include "comm/world.h"

namespace partita {
namespace {

using namespace std::chrono_literals;
using NoteKind = LauncherNote::Kind;

constexpr double kGraceSeconds = 10;  // for mpirun to end a job, which it never does once a link is cut

std::atomic<int> received_signal{0};
std::atomic<bool> has_new_signal{false};

void take_signal(int signal) {
  received_signal = signal;
  has_new_signal = true;
}

bool lets_ranks_save(RankWork work) {
  return work == RankWork::training && (received_signal == SIGTERM || received_signal == SIGUSR1);
}

// What the ranks on this host have said. Times are seconds since mpirun started, less any spent suspended.
struct Reports {
  void add(const LauncherNote& note) {
    if (note.kind == NoteKind::begun) has_begun = true;
    if (note.kind == NoteKind::failed && !failed_at) failed_at = now;
    if (note.kind == NoteKind::finished) finished_at = now;
    if (note.kind == NoteKind::alive) {
      pulse_due_at = note.seconds > 0 ? std::optional(now + note.seconds) : std::nullopt;
    }
    // mpirun ends the other ranks only a second after the first, so that one has been silent longest.
    if (note.kind == NoteKind::silence && (!has_suspect() || note.seconds >= suspect.seconds)) {
      suspect = note;
      suspected_at = now;
    }
  }
  bool has_suspect() const { return suspected_at && now - *suspected_at < 5; }
  bool is_overdue(std::optional<double> since, std::optional<double> limit) const {
    return since && limit && now - *since > *limit;
  }
  // No rank is left to end the job, and mpirun has not. It can deadlock on a lock that a killed rank held.
  bool is_abandoned() const { return !finished_at && is_overdue(pulse_due_at, kGraceSeconds); }

  double now = 0;
  bool has_begun = false;
  bool is_called_off = false;  // by a signal, before it had begun
  std::optional<double> failed_at, finished_at, signalled_at, asked_to_save_at, suspected_at, pulse_due_at;
  LauncherNote suspect;
};

// mpirun passes SIGUSR1 on to its ranks. On SIGTERM or SIGINT it ends them within a second, and cleans up. But it may
// lose any of them until it has started its ranks.
void pass_signal_on(pid_t mpirun, RankWork work, bool hears_rank_zero, Reports& reports) {
  if (received_signal == 0) return;
  const bool is_new = has_new_signal.exchange(false);
  // Later, the note that it has begun may only have gone astray, and there may be work to save.
  const bool is_starting = hears_rank_zero && !reports.has_begun && reports.now < kGraceSeconds;
  if (is_starting && work != RankWork::program) {
    reports.is_called_off = true;
    kill(mpirun, SIGKILL);
  } else if (lets_ranks_save(work)) {
    if (!is_new && (reports.has_begun || !reports.is_overdue(reports.asked_to_save_at, 1))) return;
    reports.asked_to_save_at = reports.now;
    kill(mpirun, SIGUSR1);
  } else if (is_new) {
    reports.signalled_at = reports.signalled_at.value_or(reports.now);
    kill(mpirun, work == RankWork::training ? SIGINT : SIGTERM);
  }
}

// Returns mpirun's status as waitpid gives it.
int wait_and_listen(pid_t mpirun, const LauncherLine& line, RankWork work, const Launch& launch, Reports& reports) {
  const auto longest_ending = work == RankWork::program ? std::nullopt : std::optional<double>(launch.timeout);
  for (auto last = std::chrono::steady_clock::now();;) {
    int status = 0;
    const bool has_ended = waitpid(-1, &status, WNOHANG) == mpirun;
    for (auto note = line.receive(has_ended ? 0ms : 10ms); note; note = line.receive(0ms)) reports.add(*note);
    if (has_ended) return status;
    const auto now = std::chrono::steady_clock::now();
    reports.now += std::min(std::chrono::duration<double>(now - std::exchange(last, now)).count(), 0.5);
    pass_signal_on(mpirun, work, launch.has_rank_here, reports);
    if (reports.is_overdue(reports.failed_at, kGraceSeconds) ||
        reports.is_overdue(reports.signalled_at, kGraceSeconds) ||
        reports.is_overdue(reports.finished_at, longest_ending) || reports.is_abandoned()) {
      kill(mpirun, SIGKILL);
    }
  }
}

// Whatever outlived mpirun has become this process's child, and their children will in turn.
void kill_orphans() {
  for (bool has_any = true; std::exchange(has_any, false);) {
    std::ifstream children(fmt::format("/proc/self/task/{}/children", getpid()));
    for (pid_t child = 0; children >> child;) {
      if (kill(child, SIGKILL) == 0 && waitpid(child, nullptr, 0) == child) has_any = true;
    }
  }
}

// mpirun leaves it if it is killed, or signalled twice, as by Ctrl-C.
void remove_session_folder(pid_t mpirun) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::temp_directory_path(ignored), ignored)) {
    if (!entry.path().filename().string().starts_with("ompi.") || entry.is_symlink(ignored)) continue;
    fs::remove_all(entry.path() / fmt::format("pid.{}", mpirun), ignored);
  }
}

std::string describe_signal(int signal) { return fmt::format("ended by signal {} ({})", signal, strsignal(signal)); }

std::string describe_fault(int raw_status, const Reports& reports) {
  const LauncherNote& suspect = reports.suspect;
  const std::string place = reports.has_suspect() ? "; it was last seen " + suspect.place : "";
  const int status = WEXITSTATUS(raw_status);
  if (reports.is_abandoned()) {
    return "rank 0 has not answered, and neither another rank nor mpirun has ended the job, so they are all stopped, "
           "killed or stuck; ddp_timeout sets the limit";
  }
  if (WIFSIGNALED(raw_status)) {
    return reports.finished_at ? "the job has finished, but a rank or mpirun did not exit, and was killed"
                               : "mpirun was " + describe_signal(WTERMSIG(raw_status));
  }
  if (status > kSignalled && status < kSignalled + NSIG) {
    return fmt::format("{} was {}{}{}", reports.has_suspect() ? suspect.name : "a rank",
                       describe_signal(status - kSignalled), place,
                       status == kSignalled + SIGKILL ? "; the system may have run out of memory" : "");
  }
  return fmt::format("{}{}; check that every host is up, has Open MPI, and can reach the others",
                     reports.has_suspect() ? suspect.name + " was lost"
                                           : fmt::format("mpirun ended with status {} before the job did", status),
                     place);
}

}  // namespace

Ending supervise(const Command& mpirun, const LauncherLine& line, RankWork work, const Launch& launch) {
  const bool trains = work == RankWork::training;
  const bool is_program = work == RankWork::program;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) {
    if (std::signal(signal, take_signal) == SIG_IGN) std::signal(signal, SIG_IGN);  // nohup
  }
  if (received_signal != 0) return {kSignalled + received_signal};
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  // A scheduler may signal every process of a job.
  const Dependent dependent(mpirun, trains ? std::optional(SIGTERM) : std::nullopt);
  const pid_t process = dependent.process();
  Reports reports;
  const int raw_status = wait_and_listen(process, line, work, launch, reports);

  const int status = WIFEXITED(raw_status) ? WEXITSTATUS(raw_status) : -1;
  // Open MPI 5 may exit with 0 when a host is lost.
  const bool has_succeeded = status == 0 && (is_program || !reports.has_begun || reports.finished_at);
  if (!has_succeeded) {
    kill_orphans();
    remove_session_folder(process);
  }
  // Ranks end with the first status once they have saved, and with either while they have nothing to save.
  const bool has_stopped = status == kSignalled + SIGTERM || status == kSignalled + SIGUSR1;
  // Training may finish in spite of a signal, or fail before it has saved.
  const bool has_ended_otherwise = (trains && has_succeeded) || (lets_ranks_save(work) && reports.has_begun &&
                                                                 !reports.is_called_off && !has_stopped);
  if (received_signal != 0 && !has_ended_otherwise) return {kSignalled + received_signal};
  if (has_succeeded || status == 2 || (trains && status == kSignalled + SIGTERM)) return {status};
  if (is_program && status > 0 && status <= kSignalled) return {status, /*is_fault=*/true};
  // Where rank 0 is on another host, a status of 1 is the only sign that it has said why.
  const bool is_explained = reports.failed_at || (status == 1 && (reports.finished_at || !reports.has_begun));
  if (!is_explained) print_error(describe_fault(raw_status, reports));
  return {1, /*is_fault=*/received_signal == 0};
}

}  // namespace partita
