#include "io/python.h"

#include <cstdlib>

#include "core/error.h"

namespace partita {
namespace {

constexpr const char* kRunner =
#include "runner.py.inc"
    ;

}  // namespace

std::string python_interpreter() {
  if (const char* chosen = std::getenv("PARTITA_PYTHON")) return chosen;
  const std::filesystem::path folder = own_executable().parent_path();
  for (const auto& python : {folder / "python", folder.parent_path().parent_path() / ".venv/bin/python"}) {
    if (std::filesystem::exists(python)) return python.string();
  }
  return "python3";
}

std::string run_python(const char* script, Command command, const std::string& failure) {
  // -I: a module in the working directory must not stand in for a library.
  command.arguments.insert(command.arguments.begin(), {python_interpreter(), "-I", "-c", kRunner, script});
  ProcessResult result = run_process(command);
  if (result.status == 0) return std::move(result.output);
  throw InputError("{}: {}", failure,
                   result.status == 1 ? result.output : fmt::format("Python ended with status {}", result.status));
}

}  // namespace partita
