#include "launcher/ranks/withheld_secrets.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "io/secrets.h"
#include "io/settings.h"

namespace partita {
namespace {

// Shorter values are switches, as in HF_HUB_DISABLE_IMPLICIT_TOKEN=true.
constexpr size_t kShortestSecret = 6;

constexpr std::string_view kRemedy =
    "which would reach the other hosts unencrypted; leave it out, and give each host its own, as with `hf auth login`";

bool is_among(std::string_view list, std::string_view word) { return std::ranges::count(split_words(list), word) > 0; }

// Wider than names_secret, since a variable that is withheld by mistake can still be set on each host.
bool is_secret_variable(const std::string& name, const std::string& value) {
  if (name.ends_with("PATH") || name.ends_with("_FILE") || name.ends_with("_DIR")) return false;
  if (names_secret(name) || mask_secrets(value) != value) return true;
  std::string spaced = name;
  for (char& letter : spaced) letter = letter == '_' ? ' ' : static_cast<char>(std::toupper(letter));
  // A proxy may be written without its scheme, as user:password@host.
  if (spaced.ends_with("PROXY")) return value.find('@') != std::string::npos;
  return value.size() >= kShortestSecret && std::ranges::any_of(split_words(spaced), [](std::string_view word) {
           return is_among("TOKEN KEY SECRET PASSWORD PASSWD PASS CREDENTIALS AUTH PAT", word);
         });
}

// A word of a command line. `flag` is the one that it gives a value to, if any, and `start` is where that value starts.
struct Argument {
  std::string flag;
  size_t start = 0;
};

Argument argument_at(const std::vector<std::string>& arguments, size_t index) {
  const std::string& word = arguments[index];
  const auto name_of = [](std::string flag) {
    std::ranges::replace(flag, '-', '_');
    return flag.substr(2, flag.find('=') - 2);
  };
  if (word.starts_with("--")) {
    const size_t equals = word.find('=');
    return equals == std::string::npos ? Argument{} : Argument{name_of(word), equals + 1};
  }
  const bool follows_flag =
      index > 0 && arguments[index - 1].starts_with("--") && arguments[index - 1].find('=') == std::string::npos;
  return {follows_flag ? name_of(arguments[index - 1]) : ""};
}

bool is_token(const std::string& flag, const std::string& value) {
  const Json plain = plain_value(value);
  return names_secret(flag) && !value.empty() && !plain.is_boolean() && !plain.is_null();
}

}  // namespace

std::set<std::string> secret_variables(const std::map<std::string, std::string>& variables) {
  std::set<std::string> names;
  for (const auto& [name, value] : variables) {
    if (!is_secret_variable(name, value)) continue;
    names.insert(name);
    for (const auto& other : variables) {
      if (value.size() >= kShortestSecret && other.second.find(value) != std::string::npos) names.insert(other.first);
    }
  }
  return names;
}

std::vector<std::string> without_tokens(std::vector<std::string> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto [flag, start] = argument_at(arguments, i);
    if (is_token(flag, arguments[i].substr(start))) arguments[i].replace(start, std::string::npos, "true");
  }
  return arguments;
}

void refuse_secret_arguments(const std::vector<std::string>& arguments,
                             const std::vector<std::string>& mpirun_options) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto [flag, start] = argument_at(arguments, i);
    if (is_among("prompt source_prefix", flag)) continue;  // text for the model
    const std::string value = arguments[i].substr(start);
    const Json config = Json::parse(value, nullptr, /*allow_exceptions=*/false);
    if (is_token(flag, value) || mask_secrets(value) != value ||
        (config.is_object() && without_secrets(config) != config)) {
      throw InputError("{} holds a secret, {}", flag.empty() ? fmt::format("argument {}", i + 1) : "--" + flag,
                       kRemedy);
    }
  }
  for (size_t i = 1; i < mpirun_options.size(); ++i) {
    const char* value = mpirun_options[i - 1] == "-x" ? std::getenv(mpirun_options[i].c_str()) : nullptr;
    if (value != nullptr && is_secret_variable(mpirun_options[i], value)) {
      throw InputError("launcher_args passes on the secret {}, {}", mpirun_options[i], kRemedy);
    }
  }
}

}  // namespace partita
