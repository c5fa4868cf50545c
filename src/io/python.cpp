#include "io/python.h"

#include <cstdlib>

#include "core/error.h"

namespace partita {
namespace {

constexpr const char* kRunner =
#include "runner.py.inc"
    ;

std::string interpreter() {
  if (const char* chosen = std::getenv("PARTITA_PYTHON")) return chosen;
  const std::filesystem::path beside = own_executable().parent_path().parent_path().parent_path() / ".venv/bin/python";
  return std::filesystem::exists(beside) ? beside.string() : "python3";
}

}  // namespace

std::string run_python(const char* script, Command command, const std::string& failure) {
  // -I: a module in the working directory must not stand in for a library.
  command.arguments.insert(command.arguments.begin(), {interpreter(), "-I", "-c", kRunner, script});
  ProcessResult result = run_process(command);
  if (result.status == 0) return std::move(result.output);
  throw InputError("{}: {}", failure,
                   result.status == 1 ? result.output : fmt::format("Python ended with status {}", result.status));
}

}  // namespace partita
