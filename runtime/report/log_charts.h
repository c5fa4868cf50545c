#pragma once

#include <string>
#include <vector>

#include "io/json.h"

namespace partita {

// The numbers of a log by step, as the page's sections. A number and its evaluations share a chart.
struct LogCharts {
  std::string losses;
  std::string rewards;
  std::string metrics;  // that only evaluations give
  std::string others;
};

LogCharts chart_log(const std::vector<Json>& log);

}  // namespace partita
