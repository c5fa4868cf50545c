#pragma once

#include <vector>

#include "partita/types.h"
#include "runtime/job/key_types.h"

namespace partita {

// The functions that the key names. They run in a Python process of this rank's, which lives as long as they do. It may
// throw InputError.
std::vector<RewardFunction> load_rewards(const WordsKey& reward_funcs);

}  // namespace partita
