#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/job/objective_settings.h"
#include "runtime/training/measures.h"

namespace partita {

// One function's reward for each completion, group after group. NaN stands for TRL's None.
struct RewardColumn {
  std::string name;
  std::vector<double> values;
};

struct Advantages {
  std::vector<double> rewards;  // the weighted sums; NaN where no function gave a reward
  std::vector<double> values;   // 0 there
  Measures measures;
};

// As TRL's GRPOTrainer finds them, for groups of `group` completions.
Advantages find_advantages(std::span<const RewardColumn> columns, int64_t group, const GrpoSettings& settings);

}  // namespace partita
