#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

// Open MPI sends a rank's arguments and variables unencrypted, so secrets stay on the host that runs the command.
namespace partita {

// The names of those that are secrets, or contain one.
std::set<std::string> secret_variables(const std::map<std::string, std::string>& variables);

// The value of each flag like --token becomes `true`, which stands for the host's own login.
std::vector<std::string> without_tokens(std::vector<std::string> arguments);

// Throws InputError for an argument that holds a secret, or that asks mpirun to send one.
void refuse_secret_arguments(const std::vector<std::string>& arguments, const std::vector<std::string>& mpirun_options);

}  // namespace partita
