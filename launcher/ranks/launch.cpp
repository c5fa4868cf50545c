#include "launcher/ranks/launch.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/error.h"
#include "launcher/ranks/remote_environment.h"
#include "launcher/ranks/ssh_check.h"

namespace partita {
namespace {

// Words as a shell splits them, with quotes and backslashes but nothing expanded. Null if a quote is left open.
std::optional<std::vector<std::string>> shell_words(std::string_view text) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char open_quote = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (open_quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      is_in_word = false;
      continue;
    }
    if (!std::exchange(is_in_word, true)) words.emplace_back();
    if (open_quote == 0 ? letter == '"' || letter == '\'' : letter == open_quote) {
      open_quote = open_quote == 0 ? letter : '\0';
    } else {
      words.back() += letter == '\\' && open_quote != '\'' && i + 1 < text.size() ? text[++i] : letter;
    }
  }
  return open_quote == 0 ? std::optional(words) : std::nullopt;
}

std::vector<std::string> read_launcher_args(const HostKeys& keys) {
  const std::string_view name = keys.launcher.value();
  if (name == "slurm") keys.launcher.refuse("Partita does not call srun; run this command under srun --mpi=pmix");
  if (name != "openmpi" && name != "pdsh") keys.launcher.refuse("ranks are started by Open MPI; leave it out");

  const auto words = shell_words(keys.launcher_args.value());
  if (!words) keys.launcher_args.refuse("a quote in it is not closed");
  if (name == "pdsh" && !words->empty())
    keys.launcher_args.refuse("those would go to mpirun, not to pdsh; leave them out");
  return *words;
}

// Unless the user has told mpirun another way.
bool logs_in_with_ssh(const Launch& launch) {
  for (const std::string name : {"plm", "plm_rsh_agent", "plm_ssh_agent"}) {
    if (std::count(launch.options.begin(), launch.options.end(), name) > 0) return false;
    for (const std::string& variable : {"OMPI_MCA_" + name, "PRTE_MCA_" + name}) {
      if (launch.environment.contains(variable) || std::getenv(variable.c_str()) != nullptr) return false;
    }
  }
  return true;
}

void prepare_logins(const HostKeys& keys, const std::vector<Host>& others, Launch& launch) {
  const std::optional<int64_t> port = keys.ssh_port.stated();
  if (!keys.no_ssh_check.value() && logs_in_with_ssh(launch)) check_hosts(others, port);
  if (!port) return;
  for (const char* variable : {"OMPI_MCA_plm_rsh_args", "PRTE_MCA_plm_ssh_args"}) {
    const char* own = std::getenv(variable);
    launch.environment[variable] = fmt::format("-p{} {}", *port, own != nullptr ? own : "");
  }
}

// Most have one name in Open MPI 4 and another in 5.
std::map<std::string, std::string> open_mpi_parameters(bool is_remote, int64_t timeout) {
  // Say nothing of a failed rank, and place ranks as we say, whatever a Slurm allocation holds.
  std::map<std::string, std::string> parameters{{"OMPI_MCA_orte_execute_quiet", "1"},
                                                {"PRTE_MCA_prte_execute_quiet", "1"},
                                                {"OMPI_MCA_ras", "^slurm"},
                                                {"PRTE_MCA_ras", "^slurm"}};
  // System V's shared memory goes with its last user, where files in /dev/shm would outlive a job that is killed.
  parameters.emplace("OMPI_MCA_shmem_sysv_priority", "100");
  // mpi::finish decides how to wait. Open MPI would also yield, where ranks outnumber cores.
  parameters.emplace("OMPI_MCA_mpi_yield_when_idle", "0");
  if (is_remote) {
    // This host alone logs in to the others, by their names as they are written. Through srun, mpirun's daemons would
    // land in the allocation's order, not the hostfile's.
    parameters.insert({{"OMPI_MCA_plm", "^slurm"},
                       {"PRTE_MCA_plm", "^slurm"},
                       {"OMPI_MCA_plm_rsh_no_tree_spawn", "1"},
                       {"PRTE_MCA_plm_ssh_no_tree_spawn", "1"},
                       {"OMPI_MCA_orte_keep_fqdn_hostnames", "1"},
                       {"PRTE_MCA_prte_keep_fqdn_hostnames", "1"}});
    // No rank can tell a launcher whose host has none that the link is cut, so Open MPI's own probes must. It gives up
    // after ten intervals: a little later than the ranks, whose message is better, and never later than by default.
    const std::string seconds = std::to_string(std::min<int64_t>(timeout / 8 + 1, 48));
    for (const std::string prefix : {"OMPI_MCA_oob_tcp", "PRTE_MCA_oob_tcp", "PRTE_MCA_prte"}) {
      parameters.insert({{prefix + "_keepalive_time", seconds}, {prefix + "_keepalive_intvl", seconds}});
    }
  } else {
    // Looking for networks would take over a second.
    parameters.insert({{"OMPI_MCA_pml", "ob1"}, {"OMPI_MCA_btl", "^tcp,openib,ofi,uct"}});
  }
  return parameters;
}

}  // namespace

Launch prepare_launch(const Job& job, const std::vector<Host>& hosts) {
  Host here{"localhost"};  // Open MPI 5 does not know this host by every alias
  std::vector<Host> others;
  for (const Host& host : hosts) {
    if (is_this_host(host)) {
      here.slots.insert(here.slots.end(), host.slots.begin(), host.slots.end());
    } else {
      others.push_back(host);
    }
  }
  Launch launch{.hosts = others,
                .is_remote = !others.empty(),
                .has_rank_here = !here.slots.empty(),
                .options = read_launcher_args(job.hosts)};
  // mpirun fills its own host first, wherever a hostfile lists it, and the ranks' slots must be in the same order.
  if (launch.has_rank_here) launch.hosts.insert(launch.hosts.begin(), here);
  launch.timeout = job.ranks.ddp_timeout.value();
  launch.max_restarts = job.ranks.max_restarts.value();
  launch.parameters = open_mpi_parameters(launch.is_remote, launch.timeout);
  if (launch.is_remote) {
    launch.environment = remote_environment();
    prepare_logins(job.hosts, others, launch);
  }
  return launch;
}

}  // namespace partita
