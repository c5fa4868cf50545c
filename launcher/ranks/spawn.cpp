#include "launcher/ranks/spawn.h"

#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <fstream>
#include <random>

#include "comm/watchdog.h"
#include "io/pipes.h"
#include "launcher/ranks/remote_environment.h"
#include "launcher/ranks/withheld_secrets.h"
#include "runtime/job/restarts.h"
#include "runtime/report/notices.h"
#include "runtime/report/progress.h"
#include "runtime/session/origin.h"

namespace partita {
namespace {

std::string argument_variable(size_t index) { return fmt::format("PARTITA_ARGUMENT_{}", index); }

// Ranks on this host inherit it, and take it in place of the other.
std::string secret_argument_variable(size_t index) { return fmt::format("PARTITA_SECRET_ARGUMENT_{}", index); }

// It lies in memory, where mpirun inherits it, so nothing is left behind however the job ends.
std::string hostfile_for_mpirun(const std::vector<Host>& hosts) {
  std::string path = fmt::format("/proc/self/fd/{}", memfd_create("hostfile", 0));
  std::ofstream file(path);
  for (const Host& host : hosts) file << host.name << " slots=" << host.slots.size() << '\n';
  return path;
}

Command mpirun_command(const Launch& launch, const std::vector<std::string>& arguments, RankWork work) {
  std::vector<int> slots;
  for (const Host& host : launch.hosts) slots.insert(slots.end(), host.slots.begin(), host.slots.end());
  Command command{{program_of_wheel("mpirun").value_or("mpirun"), "--allow-run-as-root", "--oversubscribe", "--bind-to",
                   "none", "-n", std::to_string(slots.size())},
                  launch.environment};
  std::vector<std::string>& words = command.arguments;

  // mpirun reads ":" and some flags even after the program's name, so the user's words travel apart from them.
  std::set<std::string> withheld = secret_variables(launch.environment);
  command.environment[kWithheldVariable] = fmt::format("{}", fmt::join(withheld, ","));
  withheld.insert(kLauncherVariable);
  const std::vector<std::string> plain = without_tokens(arguments);
  for (size_t i = 0; i < arguments.size(); ++i) {
    command.environment[argument_variable(i)] = plain[i];
    if (plain[i] == arguments[i]) continue;
    command.environment[secret_argument_variable(i)] = arguments[i];
    withheld.insert(secret_argument_variable(i));
  }
  // mpirun would take all of standard input for rank 0. A program may talk to its user.
  const bool talks = work == RankWork::conversation || (work == RankWork::program && isatty(STDIN_FILENO) != 0);
  if (!talks) words.insert(words.end(), {"--stdin", "none"});
  if (isatty(STDERR_FILENO) != 0) command.environment.emplace(kTerminalVariable, "1");
  if (isatty(STDOUT_FILENO) != 0) command.environment.emplace(kTerminalOutputVariable, "1");
  command.environment[kRemoteVariable] = launch.is_remote ? "1" : "0";
  command.environment[kSlotsVariable] = fmt::format("{}", fmt::join(slots, ","));
  if (launch.is_remote) {
    words.insert(words.end(), {"--hostfile", hostfile_for_mpirun(launch.hosts), "--map-by", "slot", "--wdir",
                               std::filesystem::current_path().string()});
    // By name alone, so that no shell reads the values. Ranks on this host inherit the withheld ones.
    for (const auto& variable : command.environment) {
      if (!withheld.contains(variable.first)) words.insert(words.end(), {"-x", variable.first});
    }
  }
  for (const auto& [name, value] : launch.parameters) {
    if (std::getenv(name.c_str()) == nullptr) command.environment.emplace(name, value);
  }
  // An OpenCL driver that hwloc loads may take SIGUSR1 from mpirun, as PoCL does, and ranks would not be told to save.
  const char* components = std::getenv("HWLOC_COMPONENTS");
  command.environment["HWLOC_COMPONENTS"] = fmt::format("-opencl,{}", components != nullptr ? components : "");
  words.insert(words.end(), launch.options.begin(), launch.options.end());
  words.push_back(own_executable().string());
  return command;
}

}  // namespace

std::vector<std::string> own_arguments(int count, char** values) {
  std::vector<std::string> arguments(values + 1, values + count);
  const std::vector<std::string> plain = without_tokens(arguments);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (plain[i] != arguments[i]) std::fill_n(values[i + 1], arguments[i].size(), '*');
  }
  if (!arguments.empty()) return arguments;
  while (const char* word = std::getenv(argument_variable(arguments.size()).c_str())) {
    const char* secret = std::getenv(secret_argument_variable(arguments.size()).c_str());
    arguments.emplace_back(secret != nullptr ? secret : word);
  }
  return arguments;
}

void forget_handed_arguments() {
  for (size_t i = 0; std::getenv(argument_variable(i).c_str()) != nullptr; ++i) {
    unsetenv(argument_variable(i).c_str());
    unsetenv(secret_argument_variable(i).c_str());
  }
}

std::vector<Host> hosts_to_start(const Job& job) {
  if (std::vector<Host> hosts = choose_hosts(job); !hosts.empty()) return hosts;
  const Slots slots = read_slots(job.ranks, count_gpus);
  if (slots.ranks == 1 && job.ranks.max_restarts.value() == 0) return {};
  Host here{"localhost"};
  for (int rank = 0; rank < slots.ranks; ++rank) here.slots.push_back(slots.gpu_of(rank).value_or(rank));
  return {here};
}

int spawn_ranks(Launch launch, const std::vector<std::string>& arguments, RankWork work) {
  // Only Partita's own commands are known to take `true` for a token.
  if (launch.is_remote)
    refuse_secret_arguments(work == RankWork::program ? arguments : without_tokens(arguments), launch.options);
  launch.environment[kTimeoutVariable] = std::to_string(launch.timeout);
  if (launch.max_restarts > 0)
    launch.environment[kRunVariable] = fmt::format("{:x}-{:x}", std::time(nullptr), std::random_device()());
  for (int64_t restarts = 0;; ++restarts) {
    const LauncherLine line(
        [](const std::string& question) { return answer_about_pipe(question, kLongestLauncherAnswer - 1); });
    launch.environment[kLauncherVariable] = line.address();
    launch.environment[kRestartsVariable] = std::to_string(restarts);
    const Ending ending = supervise(mpirun_command(launch, arguments, work), line, work, launch);
    if (!ending.is_fault || restarts == launch.max_restarts) return ending.status;
    print_note(fmt::format("starting the job again: restart {} of {}", restarts + 1, launch.max_restarts));
  }
}

}  // namespace partita
