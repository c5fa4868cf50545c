#pragma once

#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace partita {

std::filesystem::path own_executable();
// The file that holds this code: the program, or the library that it has loaded.
std::filesystem::path own_binary();

// If this is the program of the wheel that scripts/wheel builds: the one of this name in its environment's bin, if any.
std::optional<std::string> program_of_wheel(const std::string& name);

// A program to run, and what it is given.
struct Command {
  std::vector<std::string> arguments;              // the first is looked up in PATH; no shell reads them
  std::map<std::string, std::string> environment;  // laid over this process's
  std::optional<std::string> input;                // its standard input, if not this process's
  bool joins_errors = false;                       // its standard error goes where its output does
};

// A child process that does not outlive its parent: it gets one SIGINT if this object or this process ends first,
// however that happens. It has this process's streams, so `input` and `joins_errors` are ignored.
class Dependent {
 public:
  Dependent(const Command& command, std::optional<int> blocked_signal);
  ~Dependent();
  Dependent(const Dependent&) = delete;
  Dependent& operator=(const Dependent&) = delete;

  pid_t process() const { return process_; }

 private:
  pid_t process_ = 0;
  int lifeline_ = -1;
};

// Replaces this process, as execvp does. Throws InputError if the program cannot be run.
[[noreturn]] void become_program(std::vector<std::string> arguments);

// Waits for a child, and returns its exit status, or 128 plus the signal that ended it.
int wait_for_process(pid_t process);

struct ProcessResult {
  int status = 0;
  std::string output;
};

// Runs a program to its end, and throws InputError if it cannot be run. Its standard error is this process's, unless it
// is joined. It gets SIGTERM if this process ends first.
ProcessResult run_process(const Command& command);

// A child process that answers each line with one line, on a socket that is its standard input and output. It is killed
// if this object or this process ends first.
class Coprocess {
 public:
  explicit Coprocess(const Command& command);
  ~Coprocess();
  Coprocess(const Coprocess&) = delete;
  Coprocess& operator=(const Coprocess&) = delete;

  // The answer, without its line break. If the child ends instead, its status, which is then not 0, and what it wrote.
  // The caller says what is waited for, with an Activity.
  ProcessResult ask(const std::string& line);

 private:
  std::string name_;
  pid_t process_ = 0;  // 0 once it has ended
  int socket_ = -1;
  int lifeline_ = -1;
};

}  // namespace partita
