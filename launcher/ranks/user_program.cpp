#include "launcher/ranks/user_program.h"

#include <algorithm>
#include <cstdlib>

#include "core/host_limits.h"
#include "io/process.h"
#include "io/python.h"
#include "launcher/ranks/spawn.h"
#include "runtime/job/job.h"
#include "runtime/report/notices.h"
#include "runtime/session/origin.h"

namespace partita {
namespace {

// Those that a Trainer in the program applies.
Json keys_for_ranks(const Job& job) {
  Json keys = Json::object();
  for (const auto& [spelling, value] : job.layers().front().values().items()) {
    const Key* key = job.find(spelling);
    if (key->has(kRankFlag)) {
      keys[spelling] = value;
    } else if (!key->has(kLauncherFlag)) {
      throw InputError("--{} is not a launcher flag; the program's own arguments come after its name", spelling);
    }
  }
  return keys;
}

std::vector<std::string> command_of(std::vector<std::string> program) {
  if (program.empty()) throw InputError("launch needs a program, as in: partita launch --num_ranks 2 script.py");
  if (!program.front().ends_with(".py")) return program;
  if (!std::filesystem::exists(program.front())) throw InputError("there is no script {}", program.front());
  program.insert(program.begin(), {python_interpreter(), "-u"});
  return program;
}

// What torchrun and DeepSpeed's launcher set.
void export_place(const HostKeys& keys) {
  const Placement place = announced_placement();
  for (const auto& [name, value] : {std::pair{"RANK", place.rank},
                                    {"WORLD_SIZE", place.size},
                                    {"LOCAL_RANK", place.local_rank},
                                    {"LOCAL_WORLD_SIZE", place.local_size}}) {
    setenv(name, std::to_string(value).c_str(), 1);
  }
  const std::optional<std::string>& address = keys.master_addr.stated();
  if (address || !place.spans_hosts()) setenv("MASTER_ADDR", address.value_or("127.0.0.1").c_str(), address ? 1 : 0);
  setenv("MASTER_PORT", std::to_string(keys.master_port.value()).c_str(), keys.master_port ? 1 : 0);
}

}  // namespace

int launch_program(const CommandLine& line, const std::vector<std::string>& arguments) {
  const Job job({line.flags});
  const Json keys = keys_for_ranks(job);
  const std::vector<std::string> command = command_of(line.program);
  if (const std::vector<Host> hosts = rank_starter() ? std::vector<Host>() : hosts_to_start(job); !hosts.empty()) {
    Launch launch = prepare_launch(job, hosts);
    const std::string& first = launch.hosts.front().name;
    if (launch.is_remote) launch.environment.emplace("MASTER_ADDR", first == "localhost" ? host_name() : first);
    return spawn_ranks(launch, arguments, RankWork::program);
  }
  if (is_first_task()) std::ranges::for_each(line.notices, print_note);
  export_place(job.hosts);
  setenv(kLaunchKeysVariable, keys.dump().c_str(), 1);
  forget_handed_arguments();
  become_program(command);
}

}  // namespace partita
