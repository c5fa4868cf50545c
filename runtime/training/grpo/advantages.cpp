#include "runtime/training/grpo/advantages.h"

#include <cmath>

namespace partita {
namespace {

constexpr double kLeastDeviation = 1e-4;  // added to each divisor

// Of the values that are not NaN. The deviation is a sample's, so one value among several leaves it NaN.
struct Spread {
  explicit Spread(std::span<const double> values) {
    double count = 0;
    double squares = 0;
    for (const double value : values) {
      if (std::isnan(value)) continue;
      ++count;
      const double before = value - mean;
      mean += before / count;
      squares += before * (value - mean);
    }
    if (count == 0) mean = NAN;
    deviation = values.size() == 1 ? 0 : count < 2 ? NAN : std::sqrt(squares / (count - 1));
  }

  double mean = 0;
  double deviation = 0;
};

// For each value, that of its run of `size`.
std::vector<Spread> spreads_of(std::span<const double> values, size_t size) {
  std::vector<Spread> spreads;
  for (size_t first = 0; first < values.size(); first += size)
    spreads.insert(spreads.end(), size, Spread(values.subspan(first, size)));
  return spreads;
}

// `value_of(column, row)` is NaN where it does not count.
std::vector<double> weighted_sums(std::span<const RewardColumn> columns, const std::vector<double>& weights,
                                  auto value_of) {
  std::vector<double> sums(columns.front().values.size(), NAN);
  for (size_t column = 0; column < columns.size(); ++column) {
    for (size_t row = 0; row < sums.size(); ++row) {
      if (std::isnan(columns[column].values[row])) continue;
      if (std::isnan(sums[row])) sums[row] = 0;
      if (const double value = value_of(column, row); !std::isnan(value))
        sums[row] += value * (weights.empty() ? 1 : weights[column]);
    }
  }
  return sums;
}

}  // namespace

Advantages find_advantages(std::span<const RewardColumn> columns, int64_t group, const GrpoSettings& settings) {
  Advantages result;
  result.rewards = weighted_sums(columns, settings.reward_weights,
                                 [&](size_t column, size_t row) { return columns[column].values[row]; });
  const size_t count = result.rewards.size();

  std::vector<double> totals = result.rewards;
  const bool is_by_batch = settings.normalizes_each_reward;
  if (settings.normalizes_each_reward) {
    std::vector<std::vector<Spread>> spreads;
    for (const RewardColumn& column : columns) spreads.push_back(spreads_of(column.values, group));
    totals = weighted_sums(columns, settings.reward_weights, [&](size_t column, size_t row) {
      const Spread& own = spreads[column][row];
      return (columns[column].values[row] - own.mean) / (own.deviation + kLeastDeviation);
    });
  }
  const std::vector<Spread> centres = spreads_of(totals, is_by_batch ? count : group);
  const std::vector<Spread> scales =
      spreads_of(totals, is_by_batch || settings.scaling == GrpoSettings::Scaling::batch ? count : group);
  const bool scales_down = is_by_batch || settings.scaling != GrpoSettings::Scaling::none;
  double flat = 0;
  for (size_t row = 0; row < count; ++row) {
    const double advantage =
        (totals[row] - centres[row].mean) / (scales_down ? scales[row].deviation + kLeastDeviation : 1);
    result.values.push_back(std::isnan(advantage) ? 0 : advantage);
    flat += scales[row].deviation <= 1e-8 ? 1 : 0;
  }

  for (const auto& [name, values] : columns) {
    const Spread spread(values);
    result.measures.add("rewards/" + name + "/mean", spread.mean);
    result.measures.add("rewards/" + name + "/std", spread.deviation);
  }
  const Spread all(result.rewards);
  result.measures.add("reward", all.mean);
  result.measures.add("reward_std", all.deviation);
  result.measures.add("frac_reward_zero_std", flat / static_cast<double>(count));
  return result;
}

}  // namespace partita
