#include "launcher/stop_signals.h"

#include <atomic>
#include <csignal>

namespace partita {
namespace {

std::atomic<bool> signalled{false};

}  // namespace

void catch_stop_signals() {
  for (const int signal : {SIGTERM, SIGUSR1}) std::signal(signal, [](int) { signalled = true; });
}

void release_stop_signals() {
  for (const int signal : {SIGTERM, SIGUSR1}) std::signal(signal, SIG_DFL);
  if (signalled) std::raise(SIGUSR1);
}

bool stop_was_signalled() { return signalled; }

}  // namespace partita
