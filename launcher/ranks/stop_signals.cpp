#include "launcher/ranks/stop_signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "launcher/ranks/supervision.h"

namespace partita {
namespace {

std::atomic<bool> signalled{false};

}  // namespace

void obey_signals() {
  if (getpid() != 1) return;
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1})
    std::signal(signal, [](int number) { _exit(kSignalled + number); });
}

void catch_stop_signals() {
  for (const int signal : {SIGTERM, SIGUSR1}) std::signal(signal, [](int) { signalled = true; });
}

void release_stop_signals() {
  for (const int signal : {SIGTERM, SIGUSR1}) std::signal(signal, SIG_DFL);
  obey_signals();
  if (signalled) std::raise(SIGUSR1);
}

bool stop_was_signalled() { return signalled; }

}  // namespace partita
