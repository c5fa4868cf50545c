#pragma once

#include <string>

#include "io/process.h"

namespace partita {

// PARTITA_PYTHON, else the python beside this program, else the .venv of the checkout that holds build/bin/partita,
// else python3.
std::string python_interpreter();

// Runs one of the scripts of python/, with `command`'s arguments, and returns its standard output. A script that
// fails prints its cause there, which is thrown as InputError after `failure`.
std::string run_python(const char* script, Command command, const std::string& failure);

}  // namespace partita
