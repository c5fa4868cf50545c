#include "io/hub.h"

#include <algorithm>

#include "core/error.h"
#include "io/python.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFetchScript =
#include "fetch_from_hub.py.inc"
    ;

bool could_be_hub_name(const std::string& name) {
  return !name.empty() && name.find_first_of("./~") != 0 && !name.ends_with('/') &&
         std::count(name.begin(), name.end(), '/') <= 1;
}

std::string fetch_model(const std::string& name_or_path, HubFiles files, const HubOptions& options) {
  if (fs::exists(name_or_path)) throw InputError("{} is a file; name the model's folder", name_or_path);
  if (!could_be_hub_name(name_or_path)) throw InputError("there is no model folder {}", name_or_path);

  Command command{{name_or_path, files == HubFiles::settings ? "settings" : "weights", options.revision.value_or(""),
                   options.cache_dir.value_or("")}};
  // Other users can read a command line, but not the environment.
  if (options.token) command.environment["HF_TOKEN"] = *options.token;
  return run_python(kFetchScript, command,
                    name_or_path + " is not a folder, and cannot be fetched from the Hugging Face hub");
}

}  // namespace

fs::path locate_model(const std::string& name_or_path, HubFiles files, const HubOptions& options) {
  return fs::is_directory(name_or_path) ? name_or_path : fetch_model(name_or_path, files, options);
}

}  // namespace partita
