#include "launcher/ranks/user_program.h"

#include <algorithm>
#include <cstdlib>

#include "core/host_limits.h"
#include "io/process.h"
#include "io/python.h"
#include "launcher/ranks/spawn.h"
#include "runtime/job/keys.h"
#include "runtime/session/origin.h"

namespace partita {
namespace {

// Those that a Trainer in the program applies.
constexpr std::string_view kKeysOfRanks =
    "device use_cpu no_cuda include exclude bind_cores_to_rank bind_core_list enable_each_rank_log ddp_timeout";
constexpr std::string_view kKeysOfLauncher = R"(
  num_ranks num_gpus num_accelerators hostfile num_nodes ssh_port no_ssh_check launcher launcher_args master_addr
  master_port no_local_rank force_multi quiet max_restarts)";

Json keys_for_ranks(const Settings& flags) {
  const auto is_among = [](std::string_view names, const std::string& key) {
    return std::ranges::count(split_words(names), key) > 0;
  };
  Json keys = Json::object();
  for (const auto& item : flags.values().items()) {
    if (is_among(kKeysOfRanks, item.key())) {
      keys[item.key()] = item.value();
    } else if (!is_among(kKeysOfLauncher, item.key())) {
      throw InputError("--{} is not a launcher flag; the program's own arguments come after its name", item.key());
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
void export_place(const LayeredSettings& job) {
  const Placement place = announced_placement();
  for (const auto& [name, value] : {std::pair{"RANK", place.rank},
                                    {"WORLD_SIZE", place.size},
                                    {"LOCAL_RANK", place.local_rank},
                                    {"LOCAL_WORLD_SIZE", place.local_size}}) {
    setenv(name, std::to_string(value).c_str(), 1);
  }
  const auto address = job["master_addr"].text();
  const auto port = job["master_port"].integer(1, 65535);
  if (address || !place.spans_hosts()) setenv("MASTER_ADDR", address.value_or("127.0.0.1").c_str(), address ? 1 : 0);
  setenv("MASTER_PORT", std::to_string(port.value_or(29500)).c_str(), port ? 1 : 0);
}

}  // namespace

int launch_program(const CommandLine& line, const std::vector<std::string>& arguments) {
  const LayeredSettings job({line.flags});
  check_keys(job);
  const Json keys = keys_for_ranks(line.flags);
  const std::vector<std::string> command = command_of(line.program);
  if (const std::vector<Host> hosts = rank_starter() ? std::vector<Host>() : hosts_to_start(job); !hosts.empty()) {
    Launch launch = prepare_launch(job, hosts);
    const std::string& first = launch.hosts.front().name;
    if (launch.is_remote) launch.environment.emplace("MASTER_ADDR", first == "localhost" ? host_name() : first);
    return spawn_ranks(launch, arguments, RankWork::program);
  }
  export_place(job);
  setenv(kLaunchKeysVariable, keys.dump().c_str(), 1);
  forget_handed_arguments();
  become_program(command);
}

}  // namespace partita
