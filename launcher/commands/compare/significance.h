#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "launcher/commands/compare/run_record.h"

// Whether two runs on the same rows differ by more than the choice of rows could explain.
namespace partita {

// A metric is a function of sums over the rows. Each row has equally many terms.
using RowTerms = std::vector<std::vector<double>>;
using MetricOfSums = std::function<double(std::span<const double> sums)>;

struct Significance {
  static constexpr double kLevel = 0.05;

  std::string metric;
  double base = 0;
  double fresh = 0;
  double p_value = 1;

  bool is_beyond_chance() const { return p_value < kLevel; }
};

// The paired permutation test, two-sided: how often the metric differs at least as much if each row's two results are
// dealt to the runs at random. It tries every deal of up to 13 changed rows, and otherwise the same 9,999 each time.
Significance permutation_test(const RowTerms& base, const RowTerms& fresh, const MetricOfSums& metric);

// For each metric that can be computed from both runs' rows, and that has changed.
std::vector<Significance> test_differences(const RunRecord& base, const RunRecord& fresh);

}  // namespace partita
