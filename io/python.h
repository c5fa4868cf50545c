#pragma once

#include <string>

#include "io/process.h"

namespace partita {

// PARTITA_PYTHON, else the python of this program's environment, else the .venv of the checkout that holds
// build/bin/partita, else python3.
std::string python_interpreter();

// What runs one of the scripts of python/, with `command`'s arguments.
Command python_command(const char* script, Command command);
// Throws InputError with `failure`, and then the cause that such a command has printed.
[[noreturn]] void refuse_for_python(const ProcessResult& result, const std::string& failure);
// Runs it, and returns its standard output.
std::string run_python(const char* script, Command command, const std::string& failure);

}  // namespace partita
