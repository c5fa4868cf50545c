#pragma once

#include "launcher/commands/doctor/findings.h"
#include "launcher/commands/doctor/inventory.h"
#include "launcher/commands/doctor/speeds.h"

// From what `doctor` has listed and measured to what is wrong. Nothing here looks at a machine.
namespace partita {

// Differences between the hosts, and limits that are too low for GPU ranks or for CPU ranks.
Findings diagnose_hosts(const std::vector<HostInventory>& hosts, bool uses_gpus);

Findings diagnose_folders(const std::vector<FolderFacts>& folders);

// Ranks and links that are far slower than their fellows, and a slow network. `names` has one for each rank.
Findings diagnose_speeds(const Speeds& speeds, const std::vector<std::string>& names, bool uses_gpus);

// As "a, b, c and 5 more".
std::string list_briefly(std::vector<std::string> names);

}  // namespace partita
