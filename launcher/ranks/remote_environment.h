#pragma once

#include <map>
#include <string>

namespace partita {

// The variables that ranks on other hosts need: those of this process that steer Partita and its libraries, and over
// them DeepSpeed's .deepspeed_env of the home folder and then of the working one.
std::map<std::string, std::string> remote_environment();

// The launcher names there the variables that it has not sent, since they hold secrets.
constexpr const char* kWithheldVariable = "PARTITA_WITHHELD";

// Sets those of them that this process lacks, and that its own host's .deepspeed_env has.
void adopt_withheld_variables();

}  // namespace partita
