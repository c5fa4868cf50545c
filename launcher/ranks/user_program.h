#pragma once

#include "launcher/command_line.h"

namespace partita {

// `partita launch`: starts this command again in each slot, where it becomes the user's program. It joins no MPI
// world, which is the program's to do. Returns the job's exit status, or throws InputError.
int launch_program(const CommandLine& line, const std::vector<std::string>& arguments);

}  // namespace partita
