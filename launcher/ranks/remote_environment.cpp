#include "launcher/ranks/remote_environment.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "core/error.h"
#include "io/files.h"
#include "io/settings.h"

namespace partita {
namespace {

using Variables = std::map<std::string, std::string>;

// Open MPI passes OMPI_* on by itself.
constexpr std::string_view kForwardedPrefixes = R"(
  PARTITA_ NCCL_ CUDA_ CUBLAS UCX_ FI_ OMP_ GOMP_ ONEDNN_ DNNL_ PYTHON HF_ HUGGINGFACE_ HUGGING_FACE_ TRANSFORMERS_
  WANDB_ MLFLOW_)";
constexpr std::string_view kForwardedNames = R"(
  PATH LD_LIBRARY_PATH XDG_CACHE_HOME SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE DS_ENV_FILE
  HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY http_proxy https_proxy all_proxy no_proxy)";

bool is_forwarded(std::string_view name) {
  static const std::vector<std::string_view> prefixes = split_words(kForwardedPrefixes);
  static const std::vector<std::string_view> names = split_words(kForwardedNames);
  if (name == "CUDA_VISIBLE_DEVICES") return false;  // it speaks of this host's GPUs
  return std::count(names.begin(), names.end(), name) > 0 ||
         std::any_of(prefixes.begin(), prefixes.end(), [&](std::string_view each) { return name.starts_with(each); });
}

std::string_view without_outer_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r") + 1);
}

// The longest start of `text` that could name a variable.
std::string_view leading_name(std::string_view text) {
  if (!text.empty() && std::isdigit(static_cast<unsigned char>(text.front())) != 0) return {};
  const auto is_part = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return {text.begin(), std::find_if_not(text.begin(), text.end(), is_part)};
}

// DeepSpeed hands values to a shell, so files count on $NAME and ${NAME}. Nothing else is special.
std::string expand_variables(std::string_view text, const Variables& earlier) {
  std::string expanded;
  while (!text.empty()) {
    const bool braced = text.starts_with("${");
    const std::string name(text.starts_with('$') ? leading_name(text.substr(braced ? 2 : 1)) : "");
    if (name.empty() || (braced && !text.substr(2 + name.size()).starts_with('}'))) {
      expanded += text.front();
      text.remove_prefix(1);
      continue;
    }
    const char* own = std::getenv(name.c_str());
    expanded += earlier.contains(name) ? earlier.at(name) : own != nullptr ? own : "";
    text.remove_prefix(name.size() + (braced ? 3 : 1));
  }
  return expanded;
}

std::string assigned_value(std::string_view text, const Variables& earlier) {
  const std::string_view value = without_outer_spaces(text);
  if (value.starts_with('"') || value.starts_with('\'')) {
    if (const size_t end = value.rfind(value.front()); end > 0) {
      const std::string_view inside = value.substr(1, end - 1);
      return value.starts_with('"') ? expand_variables(inside, earlier) : std::string(inside);
    }
  }
  return expand_variables(without_outer_spaces(text.substr(0, std::min(text.find(" #"), text.find("\t#")))), earlier);
}

void read_environment_file(const std::filesystem::path& path, Variables& variables) {
  std::istringstream lines(read_text_file(path, kUserSettings));
  int number = 0;
  for (std::string written; std::getline(lines, written);) {
    ++number;
    std::string_view line = without_outer_spaces(written);
    if (line.empty() || line.starts_with('#')) continue;
    if (line.starts_with("export ")) line = without_outer_spaces(line.substr(line.find(' ')));
    const std::string_view name = leading_name(line);
    const std::string_view rest = without_outer_spaces(line.substr(name.size()));
    // The line may hold a secret, so it is not quoted.
    if (name.empty() || !rest.starts_with('=')) {
      throw InputError("{}: line {} must be written as NAME=value, or start with #", path.string(), number);
    }
    variables.insert_or_assign(std::string(name), assigned_value(rest.substr(1), variables));
  }
}

const char* chosen_file() {
  const char* name = std::getenv("DS_ENV_FILE");
  return name != nullptr && *name != '\0' ? name : nullptr;
}

// Returns whether there is any.
bool read_environment_files(Variables& variables) {
  const char* home = std::getenv("HOME");
  const char* name = chosen_file() != nullptr ? chosen_file() : ".deepspeed_env";
  std::vector<std::filesystem::path> files;
  for (const std::filesystem::path folder : {home != nullptr ? home : ".", "."}) {
    if (!exists(folder / name) || (!files.empty() && equivalent(files.front(), folder / name))) continue;
    read_environment_file(files.emplace_back(folder / name), variables);
  }
  return !files.empty();
}

}  // namespace

std::map<std::string, std::string> remote_environment() {
  Variables variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string_view text = *variable;
    const std::string_view name = leading_name(text);
    if (text.substr(name.size()).starts_with('=') && is_forwarded(name)) {
      variables.emplace(name, text.substr(name.size() + 1));
    }
  }
  if (!read_environment_files(variables) && chosen_file() != nullptr) {
    throw InputError("DS_ENV_FILE is {}, but there is no such file here or in the home folder", chosen_file());
  }
  return variables;
}

void adopt_withheld_variables() {
  const char* names = std::getenv(kWithheldVariable);
  std::vector<std::string> lacking;
  for (const std::string_view name : split_words(names != nullptr ? names : "")) {
    if (std::getenv(std::string(name).c_str()) == nullptr) lacking.emplace_back(name);
  }
  if (lacking.empty()) return;
  Variables own;
  read_environment_files(own);
  for (const std::string& name : lacking) {
    if (!own[name].empty()) setenv(name.c_str(), own[name].c_str(), /*overwrite=*/0);
  }
}

}  // namespace partita
