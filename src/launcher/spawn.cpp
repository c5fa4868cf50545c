#include "launcher/spawn.h"

#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "comm/world.h"
#include "io/process.h"
#include "session/origin.h"
#include "session/progress.h"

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

// It lies in memory, where mpirun inherits it, so nothing is left behind however the job ends.
std::string hostfile_for_mpirun(const std::vector<Host>& hosts) {
  std::string path = fmt::format("/proc/self/fd/{}", memfd_create("hostfile", 0));
  std::ofstream file(path);
  for (const Host& host : hosts) file << host.name << " slots=" << host.slots.size() << '\n';
  return path;
}

Command mpirun_command(const Launch& launch, const std::vector<std::string>& arguments) {
  std::vector<int> slots;
  for (const Host& host : launch.hosts) slots.insert(slots.end(), host.slots.begin(), host.slots.end());
  Command command{
      {"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", std::to_string(slots.size())},
      launch.environment};
  std::vector<std::string>& words = command.arguments;

  // mpirun reads ":" and some flags even after the program's name, so the user's words travel apart from them.
  for (size_t i = 0; i < arguments.size(); ++i) command.environment[argument_variable(i)] = arguments[i];
  if (isatty(STDERR_FILENO) != 0) command.environment.emplace(kTerminalVariable, "1");
  command.environment[kAppliedKeysVariable] = fmt::format("{}", fmt::join(launch.applied_keys, ","));
  command.environment[kSlotsVariable] = fmt::format("{}", fmt::join(slots, ","));
  if (launch.is_remote) {
    words.insert(words.end(), {"--hostfile", hostfile_for_mpirun(launch.hosts), "--map-by", "slot", "--wdir",
                               std::filesystem::current_path().string()});
    // By name alone: the values, secrets among them, then travel in mpirun's messages and on no command line.
    for (const auto& variable : command.environment) words.insert(words.end(), {"-x", variable.first});
  }
  for (const auto& [name, value] : launch.parameters) {
    if (std::getenv(name.c_str()) == nullptr) command.environment.emplace(name, value);
  }
  words.insert(words.end(), launch.options.begin(), launch.options.end());
  words.push_back(own_executable().string());
  return command;
}

}  // namespace

std::vector<std::string> own_arguments(int count, char** values) {
  std::vector<std::string> arguments(values + 1, values + count);
  if (!arguments.empty()) return arguments;
  while (const char* word = std::getenv(argument_variable(arguments.size()).c_str())) arguments.emplace_back(word);
  return arguments;
}

void forget_handed_arguments() {
  for (size_t i = 0; std::getenv(argument_variable(i).c_str()) != nullptr; ++i) unsetenv(argument_variable(i).c_str());
}

std::vector<Host> hosts_to_start(const LayeredSettings& job) {
  if (std::vector<Host> hosts = choose_hosts(job); !hosts.empty()) return hosts;
  const Slots slots = read_slots(job, count_gpus);
  if (slots.ranks == 1) return {};
  Host here{"localhost"};
  for (int rank = 0; rank < slots.ranks; ++rank) here.slots.push_back(slots.gpu_of(rank).value_or(rank));
  return {here};
}

int spawn_ranks(const Launch& launch, const std::vector<std::string>& arguments, RankWork work) {
  const bool ranks_stop_themselves = work == RankWork::training;
  Command command = mpirun_command(launch, arguments);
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
  if (work == RankWork::program && status <= kSignalled) return status;
  if (status > kSignalled && status < kSignalled + NSIG) {
    const int signal = status - kSignalled;
    print_error(fmt::format("a rank was ended by signal {} ({}){}", signal, strsignal(signal),
                            signal == SIGKILL ? "; the system may have run out of memory" : ""));
  } else {
    print_error(
        fmt::format("mpirun failed with status {}{}", status,
                    launch.is_remote ? "; check that every host is up, has Open MPI, and can reach the others" : ""));
  }
  return 1;
}

}  // namespace partita
