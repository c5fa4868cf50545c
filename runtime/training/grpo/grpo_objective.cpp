#include "runtime/training/grpo/grpo_objective.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace partita {

GrpoObjective::GrpoObjective(const GrpoSettings& settings, float temperature, std::span<const Part> parts,
                             int64_t micro_batch, int ranks)
    : settings_(settings), temperature_(temperature) {
  for (const Part& part : parts) completions_ += part.count;
  for (const Part& part : parts) {
    const std::vector<double> shares = shares_of(part, micro_batch, ranks);
    for (int64_t i = 0; i < part.count; ++i) {
      const Completion& completion = part.rollouts->completions[part.first + i];
      if (completion.example.labels.empty()) continue;
      examples_.push_back(completion.example);
      rows_.push_back({&completion, shares[i], part.is_fresh});
    }
  }
}

// Each loss is a mean over the step's completions of the tokens' summed losses over some length.
std::vector<double> GrpoObjective::shares_of(const Part& part, int64_t micro_batch, int ranks) const {
  const std::vector<Completion>& all = part.rollouts->completions;
  const auto length_of = [&](int64_t i) {
    return static_cast<double>(all[part.first + i].sampled_log_probabilities.size());
  };
  std::vector<double> lengths(part.count);
  switch (settings_.loss) {
    case GrpoSettings::Loss::grpo:
      for (int64_t i = 0; i < part.count; ++i) lengths[i] = length_of(i);
      break;
    case GrpoSettings::Loss::dr_grpo:
      std::ranges::fill(lengths, static_cast<double>(settings_.longest_completion));
      break;
    case GrpoSettings::Loss::dapo:
      std::ranges::fill(lengths, static_cast<double>(part.rollouts->count_labels()) / static_cast<double>(all.size()));
      break;
    case GrpoSettings::Loss::bnpo:
      RowIndices order(part.count);
      std::iota(order.begin(), order.end(), 0);
      for (std::span<int64_t> rest = order; !rest.empty();) {
        std::span<int64_t> slice = rest.first(std::min(ceil_div(part.count, ranks), std::ssize(rest)));
        rest = rest.subspan(slice.size());
        std::ranges::stable_sort(slice, {}, length_of);
        while (!slice.empty()) {
          const std::span<int64_t> batch = slice.first(std::min(micro_batch, std::ssize(slice)));
          slice = slice.subspan(batch.size());
          double tokens = 0;
          for (const int64_t i : batch) tokens += length_of(i);
          for (const int64_t i : batch) lengths[i] = tokens / static_cast<double>(batch.size());
        }
      }
      break;
  }
  for (double& length : lengths) length = length > 0 ? 1 / (length * static_cast<double>(completions_)) : 0;
  return lengths;
}

WeightedLabels GrpoObjective::weigh(std::span<const ScoredRow> rows) {
  WeightedLabels labels;
  for (const ScoredRow& row : rows) sums_.add(row.place, weigh_row(rows_[row.place], row.scores, labels));
  return labels;
}

GrpoObjective::Sums GrpoObjective::weigh_row(const Row& row, std::span<const LabelScore> scores,
                                             WeightedLabels& labels) const {
  const Completion& completion = *row.completion;
  const double advantage = completion.advantage;
  const auto gap_at = [&](size_t i) {
    return double{scores[i].token_log_probability} - completion.sampled_log_probabilities[i];
  };
  // On the weights that sampled it, the old policy is this very pass, with its dropout if it has any.
  const auto log_ratio_at = [&](size_t i) { return row.is_fresh ? 0 : gap_at(i); };
  Sums sums{.tokens = static_cast<double>(scores.size())};
  double mean_log_ratio = 0;
  for (size_t i = 0; i < scores.size(); ++i) mean_log_ratio += log_ratio_at(i) / sums.tokens;

  const double low = 1 - settings_.epsilon_low;
  const double high = 1 + settings_.epsilon_high;
  for (size_t i = 0; i < scores.size(); ++i) {
    const double ratio = std::exp(settings_.has_sequence_ratios ? mean_log_ratio : log_ratio_at(i));
    const double capped = std::min(ratio, settings_.delta.value_or(ratio));
    const double clipped = std::clamp(ratio, low, high);
    const double counted = capped * advantage < clipped * advantage ? capped : clipped;
    double loss = -counted * advantage;
    double slope = counted == ratio ? loss : 0;
    if (settings_.beta > 0) {
      const double behind = completion.reference_log_probabilities[i] - double{scores[i].token_log_probability};
      const double factor = settings_.corrects_divergence ? std::exp(log_ratio_at(i)) : 1;
      const double divergence = factor * (std::expm1(behind) - behind);
      loss += settings_.beta * divergence;
      slope += settings_.beta * ((settings_.corrects_divergence ? divergence : 0) - factor * std::expm1(behind));
      sums.divergence += divergence;
    }
    labels.loss += row.share * loss;
    labels.weights.push_back({static_cast<float>(-row.share * slope)});

    sums.entropy += scores[i].entropy;
    sums.clipped_low += capped < low && advantage < 0 ? 1 : 0;
    sums.clipped_high += capped > high && advantage > 0 ? 1 : 0;
    sums.gap += std::abs(gap_at(i));
    sums.largest_gap = std::max(sums.largest_gap, std::abs(gap_at(i)));
  }
  return sums;
}

GrpoObjective::Findings GrpoObjective::measure(World& world) {
  Sums all;
  Sums fresh;
  double least_low = NAN;
  double most_high = NAN;
  const std::vector<Sums> rows = sums_.gather(world, rows_.size());
  for (size_t place = 0; place < rows.size(); ++place) {
    const Sums& row = rows[place];
    const double unit = settings_.has_sequence_ratios ? row.tokens : 1;  // in which clipping is counted
    all.tokens += row.tokens;
    all.entropy += row.entropy;
    all.divergence += row.divergence;
    all.clipped_low += row.clipped_low / unit;
    all.clipped_high += row.clipped_high / unit;
    least_low = std::fmin(least_low, row.clipped_low / row.tokens);
    most_high = std::fmax(most_high, row.clipped_high / row.tokens);
    if (!rows_[place].is_fresh) continue;
    fresh.tokens += row.tokens;
    fresh.gap += row.gap;
    fresh.largest_gap = std::max(fresh.largest_gap, row.largest_gap);
  }

  Findings found;
  const double tokens = std::max(all.tokens, 1.0);
  const double units = settings_.has_sequence_ratios ? static_cast<double>(completions_) : tokens;
  if (settings_.beta > 0) found.measures.add("kl", all.divergence / tokens);
  found.measures.add("entropy", all.entropy / tokens);
  found.measures.add("clip_ratio/low_mean", all.clipped_low / units);
  found.measures.add("clip_ratio/low_min", least_low);
  found.measures.add("clip_ratio/high_mean", all.clipped_high / units);
  found.measures.add("clip_ratio/high_max", most_high);
  found.measures.add("clip_ratio/region_mean", (all.clipped_low + all.clipped_high) / units);
  found.sampling_gaps.add("sampling/sampling_logp_difference/mean", fresh.gap / std::max(fresh.tokens, 1.0));
  found.sampling_gaps.add_extreme("sampling/sampling_logp_difference/max", fresh.largest_gap);
  return found;
}

}  // namespace partita
