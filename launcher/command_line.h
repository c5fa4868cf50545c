#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/settings.h"

namespace partita {

struct CommandLine {
  std::vector<std::string> words;  // what is not a flag: the command, then its job or workload
  Settings flags;
  std::optional<std::string> config;  // another way to give the job
  std::vector<std::string> program;   // for launch: the first such word after it, and all that follows
  std::vector<std::string> notices;
  bool wants_help = false;
  bool wants_version = false;
};

// Flags are written as transformers takes them: --key value, --key=value, hyphens for underscores, and a boolean
// bare, with a value, or as --no_key.
CommandLine parse_command_line(const std::vector<std::string>& arguments);

}  // namespace partita
