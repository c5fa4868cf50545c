#include "io/process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <memory>
#include <utility>

#include "core/error.h"
#include "core/progress.h"
#include "io/files.h"

namespace partita {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].data();
  return pointers;
}

std::vector<std::string> variables_of(const Command& command) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string name(*variable, std::strcspn(*variable, "="));
    if (!command.environment.contains(name)) variables.emplace_back(*variable);
  }
  for (const auto& [name, value] : command.environment) variables.push_back(fmt::format("{}={}", name, value));
  return variables;
}

[[noreturn]] void refuse_program(const std::string& name, int cause) {
  throw InputError("cannot run {}: {}; is it installed?", name, std::strerror(cause));
}

// `process` gets `signal` once the other end of this pipe is closed. It must hold this end.
void signal_on_close(int lifeline, pid_t process, int signal) {
  fcntl(lifeline, F_SETOWN, process);
  fcntl(lifeline, F_SETSIG, signal);
  fcntl(lifeline, F_SETFL, O_ASYNC);
}

// Starts a program with its standard output on the descriptor `output`, and with `reads_output` its input too. It holds
// `lifeline`.
pid_t start_process(const Command& command, int output, int lifeline, bool reads_output = false) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> variables = variables_of(command);

  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, lifeline, lifeline);
  if (reads_output) posix_spawn_file_actions_adddup2(&actions, output, STDIN_FILENO);
  if (command.joins_errors) posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
  const int input = command.input ? memfd_create("input", MFD_CLOEXEC) : -1;
  if (command.input) {
    std::ofstream(fmt::format("/proc/self/fd/{}", input)) << *command.input;
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  }
  pid_t process = 0;
  const int failure = posix_spawnp(&process, arguments.front().c_str(), &actions, nullptr,
                                   pointers_to(arguments).data(), pointers_to(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (command.input) close(input);
  if (failure != 0) refuse_program(arguments.front(), failure);
  return process;
}

}  // namespace

std::filesystem::path own_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::filesystem::path own_binary() {
  Dl_info symbol{};
  link_map* file = nullptr;
  dladdr1(reinterpret_cast<void*>(&own_binary), &symbol, reinterpret_cast<void**>(&file), RTLD_DL_LINKMAP);
  return file != nullptr && *file->l_name != '\0' ? file->l_name : own_executable();
}

// auditwheel puts the program in PREFIX/lib/pythonX.Y/site-packages/partita.scripts.
std::optional<std::string> program_of_wheel(const std::string& name) {
  const std::filesystem::path folder = own_executable().parent_path();
  const std::filesystem::path program = (folder / "../../../../bin" / name).lexically_normal();
  if (folder.filename() != "partita.scripts" || !std::filesystem::exists(program)) return std::nullopt;
  return program;
}

// The signal comes from a pipe that closes. PR_SET_PDEATHSIG may send one for each of this process's threads, CUDA's
// among them, and at a second SIGINT mpirun exits without cleaning up.
Dependent::Dependent(const Command& command, std::optional<int> blocked_signal) {
  std::vector<std::string> arguments = command.arguments;
  std::vector<std::string> variables = variables_of(command);
  const std::vector<char*> words = pointers_to(arguments);
  const std::vector<char*> environment = pointers_to(variables);
  std::array<int, 2> report{};  // closes unwritten if the program starts
  std::array<int, 2> lifeline{};
  process_ = pipe2(report.data(), O_CLOEXEC) == 0 && pipe2(lifeline.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (process_ < 0) refuse_program(arguments.front(), errno);
  if (process_ == 0) {
    std::signal(SIGINT, SIG_DFL);
    fcntl(lifeline[0], F_SETFD, 0);
    signal_on_close(lifeline[0], getpid(), SIGINT);
    sigset_t blocked{};
    sigemptyset(&blocked);
    if (blocked_signal) sigaddset(&blocked, *blocked_signal);
    sigprocmask(SIG_SETMASK, &blocked, nullptr);
    execvpe(words.front(), words.data(), environment.data());
    const int cause = errno;
    _exit(write(report[1], &cause, sizeof(cause)) < 0 ? 2 : 1);
  }
  close(report[1]);
  close(lifeline[0]);
  lifeline_ = lifeline[1];
  int cause = 0;
  const bool has_failed = read(report[0], &cause, sizeof(cause)) > 0;
  close(report[0]);
  if (!has_failed) return;
  close(lifeline_);
  refuse_program(arguments.front(), cause);
}

Dependent::~Dependent() { close(lifeline_); }

void become_program(std::vector<std::string> arguments) {
  execvp(arguments.front().c_str(), pointers_to(arguments).data());
  refuse_program(arguments.front(), errno);
}

int wait_for_process(pid_t process) {
  int status = 0;
  while (waitpid(process, &status, 0) < 0) {
    if (errno != EINTR) throw Error("cannot wait for a process: {}", std::strerror(errno));
  }
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

ProcessResult run_process(const Command& command) {
  const Activity activity(fmt::format("while waiting for {}", command.arguments.front()));
  std::array<int, 2> lifeline{};
  if (pipe2(lifeline.data(), O_CLOEXEC) != 0) refuse_program(command.arguments.front(), errno);
  const std::array descriptors{memfd_create("output", MFD_CLOEXEC), lifeline[0], lifeline[1]};
  const auto close_all = [](decltype(&descriptors) all) { std::ranges::for_each(*all, close); };
  const std::unique_ptr<decltype(descriptors), decltype(close_all)> closing(&descriptors);
  const pid_t process = start_process(command, descriptors.front(), lifeline[0]);
  signal_on_close(lifeline[0], process, SIGTERM);
  ProcessResult result{.status = wait_for_process(process)};
  const InputFile output(fmt::format("/proc/self/fd/{}", descriptors.front()));
  result.output.resize(file_size(output.path()));
  output.read(0, result.output.data(), std::ssize(result.output));
  return result;
}

Coprocess::Coprocess(const Command& command) : name_(command.arguments.front()) {
  std::array<int, 2> ends{};
  std::array<int, 2> lifeline{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0 || pipe2(lifeline.data(), O_CLOEXEC) != 0)
    refuse_program(name_, errno);
  try {
    process_ = start_process(command, ends[1], lifeline[0], /*reads_output=*/true);
  } catch (const InputError&) {
    std::ranges::for_each(ends, close);
    std::ranges::for_each(lifeline, close);
    throw;
  }
  signal_on_close(lifeline[0], process_, SIGKILL);
  close(lifeline[0]);
  close(ends[1]);
  socket_ = ends[0];
  lifeline_ = lifeline[1];
}

Coprocess::~Coprocess() {
  close(socket_);
  close(lifeline_);
  if (process_ == 0) return;
  kill(process_, SIGKILL);
  waitpid(process_, nullptr, 0);
}

ProcessResult Coprocess::ask(const std::string& line) {
  const std::string request = line + "\n";
  for (std::string_view rest = request; !rest.empty();) {
    const ssize_t sent = send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) break;
    rest.remove_prefix(std::max<ssize_t>(sent, 0));
  }
  std::string answer;
  for (std::array<char, 65536> buffer{}; !answer.ends_with('\n');) {
    const ssize_t count = read(socket_, buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return {std::max(process_ != 0 ? wait_for_process(std::exchange(process_, 0)) : 1, 1), answer};
    answer.append(buffer.data(), count);
  }
  answer.pop_back();
  return {0, std::move(answer)};
}

}  // namespace partita
