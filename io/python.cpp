#include "io/python.h"

#include <fmt/ranges.h>

#include <cstdlib>
#include <sstream>

#include "core/error.h"

namespace partita {
namespace {

constexpr const char* kRunner =
#include "runner.py.inc"
    ;

// PYTHONPATH less the working directory, where a file must not stand in for a library. An empty entry means it too.
std::string python_path() {
  const char* given = std::getenv("PYTHONPATH");
  std::istringstream entries(given != nullptr ? given : "");
  std::vector<std::string> kept;
  for (std::string entry; std::getline(entries, entry, ':');) {
    std::error_code absent;
    if (!entry.empty() && !std::filesystem::equivalent(entry, ".", absent)) kept.push_back(entry);
  }
  return fmt::format("{}", fmt::join(kept, ":"));
}

}  // namespace

std::string python_interpreter() {
  if (const char* chosen = std::getenv("PARTITA_PYTHON")) return chosen;
  if (const std::optional<std::string> python = program_of_wheel("python")) return *python;
  const std::filesystem::path folder = own_executable().parent_path();
  for (const auto& python : {folder / "python", folder.parent_path().parent_path() / ".venv/bin/python"}) {
    if (std::filesystem::exists(python)) return python.string();
  }
  return "python3";
}

Command python_command(const char* script, Command command) {
  command.environment["PYTHONPATH"] = python_path();
  command.environment["PYTHONSAFEPATH"] = "1";
  command.environment["PYTHONINSPECT"] = "";
  command.environment["HF_HUB_VERBOSITY"] = "error";  // its warnings quote URLs, with any password
  command.arguments.insert(command.arguments.begin(), {python_interpreter(), "-c", kRunner, script});
  return command;
}

void refuse_for_python(const ProcessResult& result, const std::string& failure) {
  throw InputError("{}: {}", failure,
                   result.status == 1 ? result.output : fmt::format("Python ended with status {}", result.status));
}

std::string run_python(const char* script, Command command, const std::string& failure) {
  ProcessResult result = run_process(python_command(script, std::move(command)));
  if (result.status != 0) refuse_for_python(result, failure);
  return std::move(result.output);
}

}  // namespace partita
