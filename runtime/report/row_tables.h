#pragma once

#include <string>
#include <vector>

#include "io/json.h"

// The page's tables of a run's texts. Each is empty if it has no rows.
namespace partita {

// The worst first: by reward, or else by ROUGE-L against the reference.
std::string tabulate_predictions(const Json& predictions);
std::string tabulate_hardest_rows(const Json& rows);
// Those of the log's last line that has any.
std::string tabulate_completions(const std::vector<Json>& log);

}  // namespace partita
