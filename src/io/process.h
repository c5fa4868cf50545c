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
std::string host_name();

struct Command {
  std::vector<std::string> arguments;              // the first is looked up in PATH; no shell reads them
  std::map<std::string, std::string> environment;  // laid over this process's
  std::optional<std::string> input;                // its standard input, if not this process's
  bool joins_errors = false;                       // its standard error goes where its output does
};

// Starts a program, with its standard output on the descriptor `output`. Throws InputError if it cannot be run.
pid_t start_process(const Command& command, int output);

// Starts a program with this process's streams, and without `command`'s. It gets SIGINT if the calling thread ends
// first, however that happens. For a process with one thread.
pid_t start_dependent(const Command& command, std::optional<int> blocked_signal);

// Replaces this process. Throws InputError if the program cannot be run.
[[noreturn]] void become_program(std::vector<std::string> arguments);

// The exit status, or 128 plus the signal that ended it.
int wait_for_process(pid_t process);

struct ProcessResult {
  int status = 0;
  std::string output;
};

// Runs a program to its end. Its standard error is this process's, unless it is joined.
ProcessResult run_process(const Command& command);

}  // namespace partita
