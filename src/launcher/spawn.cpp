#include "launcher/spawn.h"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "comm/world.h"
#include "io/process.h"
#include "runtime/progress.h"

namespace partita {
namespace {

std::atomic<pid_t> mpirun{0};
std::atomic<int> received_signal{0};
std::atomic<bool> ranks_catch_stop{false};

std::string argument_variable(size_t index) { return fmt::format("PARTITA_ARGUMENT_{}", index); }

// mpirun passes SIGUSR1 on to its ranks. On SIGTERM or SIGINT it ends them within a second, and cleans up.
void pass_on(int signal) {
  received_signal = signal;
  if (mpirun > 0) kill(mpirun, !ranks_catch_stop ? SIGTERM : signal == SIGTERM || signal == SIGUSR1 ? SIGUSR1 : SIGINT);
}

}  // namespace

std::vector<std::string> own_arguments(int count, char** values) {
  std::vector<std::string> arguments(values + 1, values + count);
  if (!arguments.empty()) return arguments;
  while (const char* word = std::getenv(argument_variable(arguments.size()).c_str())) arguments.emplace_back(word);
  return arguments;
}

int spawn_ranks(int ranks, const std::vector<std::string>& arguments, bool ranks_stop_themselves) {
  Command command{{"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", std::to_string(ranks),
                   own_executable().string()}};
  // mpirun reads ":" and some flags even after the program's name, so the user's words travel apart from them.
  for (size_t i = 0; i < arguments.size(); ++i) command.environment[argument_variable(i)] = arguments[i];
  if (isatty(STDERR_FILENO) != 0) command.environment.emplace(kTerminalVariable, "1");

  // Open MPI 4's and 5's names for saying nothing of a failed rank. The ranks are on one host, and looking for
  // networks would take over a second.
  for (const auto& [name, value] : {std::pair{"OMPI_MCA_orte_execute_quiet", "1"},
                                    {"PRTE_MCA_prte_execute_quiet", "1"},
                                    {"OMPI_MCA_pml", "ob1"},
                                    {"OMPI_MCA_btl", "^tcp,openib,ofi,uct"}}) {
    if (std::getenv(name) == nullptr) command.environment.emplace(name, value);
  }

  ranks_catch_stop = ranks_stop_themselves;
  // A scheduler may signal every process of a job.
  if (ranks_stop_themselves) command.blocked_signal = SIGTERM;
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGUSR1}) {
    if (std::signal(signal, pass_on) == SIG_IGN) std::signal(signal, SIG_IGN);  // nohup
  }
  mpirun = start_process(command, STDOUT_FILENO);
  const int status = wait_for_process(mpirun);

  if (received_signal != 0 && !(ranks_stop_themselves && status == 0)) return kSignalled + received_signal;
  if (status <= 2 || (ranks_stop_themselves && status == kSignalled + SIGTERM)) return status;  // a rank has said why
  if (status > kSignalled && status < kSignalled + NSIG) {
    const int signal = status - kSignalled;
    print_error(fmt::format("a rank was ended by signal {} ({}){}", signal, strsignal(signal),
                            signal == SIGKILL ? "; the system may have run out of memory" : ""));
  } else {
    print_error(fmt::format("mpirun failed with status {}", status));
  }
  return 1;
}

}  // namespace partita
