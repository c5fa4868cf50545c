#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <exception>
#include <filesystem>
#include <limits>
#include <map>
#include <thread>

#include "comm/agreement.h"
#include "comm/rank_log.h"
#include "comm/waiting.h"
#include "core/progress.h"
#include "io/pipes.h"
#include "launcher/command_line.h"
#include "launcher/commands/commands.h"
#include "launcher/help.h"
#include "launcher/key_reference.h"
#include "launcher/ranks/remote_environment.h"
#include "launcher/ranks/spawn.h"
#include "launcher/ranks/stop_signals.h"
#include "launcher/ranks/user_program.h"
#include "runtime/job/objective_settings.h"
#include "runtime/job/trl_forms.h"
#include "runtime/report/notices.h"
#include "runtime/session/origin.h"
#include "runtime/session/same_job.h"

namespace partita {
namespace {

constexpr int kRefused = 2;

struct Subcommand {
  enum class Operands { job, job_or_workload, two_folders };

  int (*run)(const Invocation&);
  Operands operands = Operands::job;
  bool starts_ranks = true;
};

const std::map<std::string, Subcommand>& subcommands() {
  using enum Subcommand::Operands;
  static const std::map<std::string, Subcommand> all{
      {"bench", {run_bench, job_or_workload}},
      {"chat", {run_chat}},
      {"compare", {.run = run_compare, .operands = two_folders, .starts_ranks = false}},
      {"doctor", {run_doctor}},
      {"dpo", {run_train}},
      {"evaluate", {run_evaluate}},
      {"export", {.run = run_export, .operands = two_folders, .starts_ranks = false}},
      {"generate", {run_generate}},
      {"grpo", {run_train}},
      {"plan", {.run = run_plan, .operands = job_or_workload, .starts_ranks = false}},
      {"run", {run_chosen_actions}},
      {"score", {.run = run_score, .starts_ranks = false}},
      {"sft", {run_train}},
      {"train", {run_train}},
      {"verify", {run_verify}}};
  return all;
}

struct Request {
  std::string answer;  // help or the version; nothing else is then set
  const Subcommand* command = nullptr;
  std::string name;  // of the command
  std::string subject;
  std::string target;
  std::optional<Workload> workload;
  std::unique_ptr<const Job> job;
  std::vector<std::string> notices;
};

// Returns the job keys that the words after the command name, if any.
std::optional<Settings> read_operands(const std::vector<std::string>& words, Request& request) {
  using enum Subcommand::Operands;
  const Subcommand::Operands operands = request.command->operands;
  if (words.size() > 1) request.subject = words[1];
  if (operands == two_folders) {
    if (words.size() != 3) throw InputError("{0} takes two folders; `partita help {0}` says which", words[0]);
    request.target = words[2];
    return std::nullopt;
  }
  if (words.size() > 2) {
    throw InputError("{} belongs to no flag; put quotes around a value that holds spaces", quote(words[2]));
  }
  if (words.size() < 2) return std::nullopt;
  if (operands == job_or_workload) {
    const std::vector<std::string> workloads = Workload::names();
    if (std::count(workloads.begin(), workloads.end(), words[1]) > 0) return request.workload.emplace(words[1]).job();
    if (!std::filesystem::exists(words[1]) && !is_pipe(words[1])) {
      throw InputError("{} is neither a job file nor one of the workloads: {}", quote(words[1]),
                       fmt::join(workloads, ", "));
    }
  }
  const Settings file = read_job_file(words[1]);
  return operands == job_or_workload && Workload::is_defined_by(file) ? request.workload.emplace(file).job() : file;
}

// plan and bench take it before their job, as in `partita plan sft JOB`. Null if the words name none.
const TrainingMethod* take_method(std::vector<std::string>& words, const Subcommand& command) {
  if (command.operands != Subcommand::Operands::job_or_workload) return find_method(words[0]);
  const TrainingMethod* method = words.size() > 1 ? find_method(words[1]) : nullptr;
  if (method != nullptr) words.erase(words.begin() + 1);
  return method;
}

Request read_request(World& world, const std::vector<std::string>& arguments) {
  CommandLine line = parse_command_line(arguments);
  const std::vector<std::string>& words = line.words;
  if (!words.empty() && words[0] == "help") return {words.size() > 1 ? help_on(words[1]) : overview()};
  if (line.wants_help) return {words.empty() ? overview() : help_on(words[0])};
  if (words == std::vector<std::string>{"keys"}) return {key_reference()};
  if (line.wants_version) return {"partita " PARTITA_VERSION "\n"};
  if (words.empty()) throw InputError("no command is given; `partita help` lists the commands");
  if (!subcommands().contains(words[0])) refuse_command(words[0]);
  Request request{.command = &subcommands().at(words[0]), .name = words[0], .notices = line.notices};
  // The job file may be a pipe that stalls.
  if (request.command->starts_ranks) apply_timeout(world, RankKeys({&line.flags, 1}));
  std::vector<Settings> layers{std::move(line.flags)};
  const TrainingMethod* method = take_method(line.words, *request.command);
  if (line.config) {
    if (line.words.size() > 1)
      throw InputError("both {} and --config {} name the job; keep one", quote(line.words[1]), quote(*line.config));
    line.words.push_back(*line.config);
  }
  if (auto keys = read_operands(line.words, request)) layers.push_back(*std::move(keys));
  request.job = std::make_unique<const Job>(layers, method != nullptr ? *method : kPlainTraining);
  const bool takes_any_job = request.command->operands == Subcommand::Operands::job_or_workload;
  if (takes_any_job && method == nullptr)
    request.job = std::make_unique<const Job>(layers, method_of_keys(*request.job));
  return request;
}

int run(World& world, const std::vector<std::string>& arguments) {
  require_same_program(world);
  Request request;
  std::optional<int> status_of_ranks;
  check_together(world, [&] {
    request = read_request(world, arguments);
    if (request.command == nullptr || !request.command->starts_ranks || rank_starter()) return;
    if (const std::vector<Host> hosts = hosts_to_start(*request.job); !hosts.empty()) {
      const bool trains =
          request.command->run == run_train || (request.name == "run" && request.job->general.do_train.value());
      world.set_timeout(std::numeric_limits<double>::infinity());  // the ranks time themselves
      const Launch launch = prepare_launch(*request.job, hosts);
      if (!launch.has_rank_here && is_pipe(request.subject)) {
        throw InputError("cannot read {}: {}", request.subject, kPipeNeedsRank);
      }
      status_of_ranks = spawn_ranks(launch, arguments,
                                    trains                   ? RankWork::training
                                    : request.name == "chat" ? RankWork::conversation
                                                             : RankWork::command);
    }
  });
  if (status_of_ranks) return *status_of_ranks;

  const Job& job = request.job ? *request.job : Job::declarations();
  require_same_keys(world, request.workload ? request.name + " " + request.subject : request.name, job);
  if (request.command == nullptr) {
    if (world.is_root()) fmt::print("{}", request.answer);
    return 0;
  }
  if (world.is_root()) std::ranges::for_each(request.notices, print_note);
  log_for_rank("partita " PARTITA_VERSION " " + request.name);
  const std::optional<int> gpu = request.command->starts_ranks ? take_place(world, job) : std::nullopt;
  return request.command->run({world, job, gpu, request.subject, request.workload, request.target});
}

// Any exception but a Refusal ends the job from here, with nothing unwound: it may have struck one rank alone,
// whose destructors would then wait for ranks that are inside a collective.
std::unique_ptr<World> the_world = make_solo_world();

void end_for_lack_of_memory() {
  the_world->abort("out of memory" + (the_world->placement().size > 1 ? " " + own_whereabouts().place : ""));
}

void end_all_ranks() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::bad_alloc&) {
    end_for_lack_of_memory();
  } catch (const std::exception& error) {
    the_world->abort(error.what());
  }
  the_world->abort("an unknown failure");
}

// cuBLASLt has a C++ runtime of its own, so when it can get no memory it aborts without calling end_all_ranks.
void explain_aborts() {
  static struct sigaction earlier {};  // Open MPI's, which prints the stack
  struct sigaction action {};
  action.sa_handler = [](int number) {
    if (errno == ENOMEM) end_for_lack_of_memory();
    sigaction(number, &earlier, nullptr);
    raise(number);
  };
  sigaction(SIGABRT, &action, &earlier);
}

}  // namespace
}  // namespace partita

int main(int count, char** values) {  // NOLINT(bugprone-exception-escape)
  using namespace partita;
  std::set_terminate(end_all_ranks);
  obey_signals();
  const Activity activity;
  const std::vector<std::string> arguments = own_arguments(count, values);
  try {
    adopt_withheld_variables();
    if (!arguments.empty() && arguments.front() == "launch") {
      const CommandLine line = parse_command_line(arguments);
      if (!line.wants_help) return launch_program(line, arguments);
    }
    the_world = join_world();
    explain_aborts();
  } catch (const InputError& error) {
    if (is_first_task()) {
      print_error(error.what());
    } else {
      std::this_thread::sleep_for(std::chrono::seconds(1));  // a failure here may end the first before it speaks
    }
    return kRefused;
  }
  int status = kRefused;
  try {
    status = run(*the_world, arguments);
  } catch (const Refusal& refusal) {
    (the_world->is_root() ? print_error : log_error)(refusal.what());
  }
  the_world->barrier();
  log_for_rank(fmt::format("ended with status {}", status));
  the_world = make_solo_world();
  return status;
}
