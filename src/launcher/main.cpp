#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <exception>
#include <filesystem>
#include <map>

#include "comm/mpi/mpi_backend.h"
#include "io/config_file.h"
#include "launcher/command_line.h"
#include "launcher/commands.h"
#include "launcher/export.h"
#include "launcher/spawn.h"
#include "runtime/job/keys.h"
#include "runtime/job/slots.h"

namespace partita {
namespace {

constexpr int kRefused = 2;

const std::map<std::string, decltype(&run_evaluate)>& commands() {
  static const std::map<std::string, decltype(&run_evaluate)> all{
      {"bench", run_bench}, {"evaluate", run_evaluate}, {"generate", run_generate},
      {"score", run_score}, {"train", run_train},       {"verify", run_verify}};
  return all;
}

struct Request {
  std::string answer;  // help or the version; nothing else is then set
  std::string command;
  std::string subject;  // the job file, workload or checkpoint, if any
  std::string target;   // the folder to export to
  std::optional<Workload> workload;
  LayeredSettings job{{}};
  Slots slots;
};

Request read_request(const std::vector<std::string>& arguments) {
  CommandLine line = parse_command_line(arguments);
  if (line.wants_help) return {help_text()};
  if (line.wants_version) return {"partita " PARTITA_VERSION "\n"};
  if (line.words.empty() || (!commands().contains(line.words[0]) && line.words[0] != "export")) {
    throw InputError("{}; --help describes the commands",
                     line.words.empty() ? "no command is given" : "there is no command " + quote(line.words[0]));
  }
  const bool exports = line.words[0] == "export";
  if (exports && line.words.size() != 3) throw InputError("export takes two folders: partita export CHECKPOINT DIR");
  if (!exports && line.words.size() > 2) {
    throw InputError("{} belongs to no flag; put quotes around a value that holds spaces", quote(line.words[2]));
  }

  Request request{.command = line.words[0], .subject = line.words.size() > 1 ? line.words[1] : ""};
  std::vector<Settings> layers{std::move(line.flags)};
  const std::vector<std::string> workloads = Workload::names();
  if (request.command == "bench" && std::count(workloads.begin(), workloads.end(), request.subject) > 0) {
    layers.push_back(request.workload.emplace(request.subject).job());
  } else if (exports) {
    request.target = line.words[2];
  } else if (line.words.size() > 1) {
    if (request.command == "bench" && !std::filesystem::exists(request.subject)) {
      throw InputError("{} is neither a job file nor one of the workloads: {}", quote(request.subject),
                       fmt::join(workloads, ", "));
    }
    layers.push_back(read_config_file(request.subject));
  }
  request.job = LayeredSettings(std::move(layers));
  check_keys(request.job);
  if (request.command != "score" && !exports) request.slots = read_slots(request.job, count_gpus);
  return request;
}

int run(World& world, const std::vector<std::string>& arguments) {
  const Placement placement = world.placement();
  Request request;
  std::optional<int> status_of_ranks;
  check_together(world, [&] {
    request = read_request(arguments);
    const Slots& slots = request.slots;
    if (!started_by_mpirun() && slots.ranks > 1)
      status_of_ranks = spawn_ranks(slots.ranks, arguments, request.command == "train");
    if (started_by_mpirun() && slots.ranks_are_stated && slots.ranks != placement.size) {
      throw InputError("num_ranks is {}, but mpirun started {}; keep one of the two", slots.ranks, placement.size);
    }
  });
  if (status_of_ranks) return *status_of_ranks;

  if (request.command.empty()) {
    if (world.is_root()) fmt::print("{}", request.answer);
    return 0;
  }
  if (request.command == "export") return export_checkpoint(world, request.job, request.subject, request.target);
  return commands().at(request.command)(
      {world, request.job, request.slots.gpu_of(placement.local_rank), request.subject, request.workload});
}

// Any exception but a Refusal ends the job from here, with nothing unwound: it may have struck one rank alone,
// whose destructors would then wait for ranks that are inside a collective.
std::unique_ptr<World> the_world = make_solo_world();

void end_all_ranks() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::bad_alloc&) {
    the_world->abort("out of memory");
  } catch (const std::exception& error) {
    the_world->abort(error.what());
  }
  the_world->abort("an unknown failure");
}

}  // namespace
}  // namespace partita

int main(int count, char** values) {  // NOLINT(bugprone-exception-escape)
  using namespace partita;
  std::set_terminate(end_all_ranks);
  if (started_by_mpirun()) the_world = make_mpi_world();
  int status = kRefused;
  try {
    status = run(*the_world, own_arguments(count, values));
  } catch (const Refusal& refusal) {
    if (the_world->is_root()) print_error(refusal.what());
  }
  the_world = make_solo_world();
  return status;
}
