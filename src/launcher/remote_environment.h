#pragma once

#include <map>
#include <string>

namespace partita {

// The variables that ranks on other hosts need: those of this process that steer Partita and its libraries, and over
// them DeepSpeed's .deepspeed_env of the home folder and then of the working one.
std::map<std::string, std::string> remote_environment();

}  // namespace partita
