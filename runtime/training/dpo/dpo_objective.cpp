#include "runtime/training/dpo/dpo_objective.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/data/dataset.h"

namespace partita {
namespace {

// A function's value, and its derivative.
struct Sloped {
  double value = 0;
  double slope = 0;
};

// -log(sigmoid(x))
Sloped logistic_loss(double x) {
  return {std::max(-x, 0.0) + std::log1p(std::exp(-std::abs(x))), -1 / (1 + std::exp(x))};
}

// Of the margin between the two answers' rewards.
Sloped margin_loss(DpoSettings::Loss loss, double margin, double noise) {
  if (loss == DpoSettings::Loss::hinge) return {std::max(1 - margin, 0.0), margin < 1 ? -1.0 : 0.0};
  const Sloped clean = logistic_loss(margin);
  if (loss == DpoSettings::Loss::sigmoid) return clean;
  const Sloped flipped = logistic_loss(-margin);
  return {((1 - noise) * clean.value - noise * flipped.value) / (1 - 2 * noise),
          ((1 - noise) * clean.slope + noise * flipped.slope) / (1 - 2 * noise)};
}

// TRL counts an answer's first token even where nothing comes before it.
double answer_length(const Example& example) {
  return static_cast<double>(
      std::max<int64_t>(count_labels(example) + (example.first_label != kIgnoredLabel ? 1 : 0), 1));
}

}  // namespace

DpoObjective::DpoObjective(const DpoSettings& settings, const std::vector<Example>& examples, const RowIndices& rows,
                           std::vector<double> reference, int64_t micro_batch)
    : settings_(settings), reference_(std::move(reference)) {
  const int64_t pairs = std::ssize(rows) / 2;
  const auto batches = static_cast<double>(ceil_div(pairs, micro_batch));
  for (int64_t first = 0; first < pairs; first += micro_batch) {
    const int64_t size = std::min(micro_batch, pairs - first);
    int64_t labels = 0;
    for (int64_t pair = first; pair < first + size; ++pair) labels += count_labels(examples[rows[2 * pair]]);
    shares_.insert(
        shares_.end(), size,
        {1 / (batches * static_cast<double>(size)), 1 / (batches * static_cast<double>(std::max<int64_t>(labels, 1)))});
  }
}

WeightedLabels DpoObjective::weigh(std::span<const ScoredRow> rows) {
  WeightedLabels labels;
  const double beta = settings_.beta;
  for (; !rows.empty(); rows = rows.subspan(2)) {
    std::array<Answer, 2> answers;
    std::array<double, 2> ratios{};  // in logs, to the reference
    for (size_t side = 0; side < 2; ++side) {
      for (const LabelScore& score : rows[side].scores) {
        answers[side].tokens.add(score);
        answers[side].log_probability += score.token_log_probability;
        answers[side].mean_logit += score.mean_logit;
      }
      ratios[side] = answers[side].log_probability - reference_[rows[side].place];
      answers_.add(rows[side].place, answers[side]);
    }

    const Share& share = shares_[rows[0].place / 2];
    std::array<double, 2> slopes{};
    const auto add = [&](double factor, double loss, double by_chosen, double by_rejected) {
      labels.loss += factor * loss;
      slopes = {slopes[0] + factor * by_chosen, slopes[1] + factor * by_rejected};
    };
    for (const auto& [loss, weight] : settings_.terms) {
      if (loss == DpoSettings::Loss::sft) {
        add(weight * share.of_chosen_label, -answers[0].log_probability, -1, 0);
      } else if (loss == DpoSettings::Loss::ipo) {
        const std::array lengths{answer_length(*rows[0].example), answer_length(*rows[1].example)};
        const double gap = ratios[0] / lengths[0] - ratios[1] / lengths[1] - 1 / (2 * beta);
        add(weight * share.of_pair, gap * gap, 2 * gap / lengths[0], -2 * gap / lengths[1]);
      } else {
        const auto [value, slope] = margin_loss(loss, beta * (ratios[0] - ratios[1]), settings_.label_smoothing);
        add(weight * share.of_pair, value, beta * slope, -beta * slope);
      }
    }
    for (size_t side = 0; side < 2; ++side)
      labels.weights.insert(labels.weights.end(), rows[side].scores.size(), {static_cast<float>(-slopes[side])});
  }
  return labels;
}

Measures DpoObjective::measure(World& world, int64_t round) {
  const std::vector<Answer> answers = answers_.gather(world, reference_.size());
  Measures measures;
  for (int64_t first = 0; first < std::ssize(answers); first += 2 * round) {
    const int64_t end = std::min(first + 2 * round, std::ssize(answers));
    const auto reward_at = [&](int64_t place) {
      return settings_.beta * (answers[place].log_probability - reference_[place]);
    };
    std::array<Answer, 2> sums;
    std::array<double, 2> rewards{};
    double wins = 0;
    for (int64_t place = first; place < end; ++place) {
      Answer& sum = sums.at(place % 2);
      sum.tokens.add(answers[place].tokens);
      sum.log_probability += answers[place].log_probability;
      sum.mean_logit += answers[place].mean_logit;
      rewards.at(place % 2) += reward_at(place);
      if (place % 2 == 0 && reward_at(place) > reward_at(place + 1)) ++wins;
    }

    const double pairs = static_cast<double>(end - first) / 2;
    TokenStatistics both = sums[0].tokens;
    both.add(sums[1].tokens);
    measures.add("entropy", both.mean_entropy());
    measures.add("mean_token_accuracy", sums[0].tokens.accuracy());
    for (size_t side = 0; side < 2; ++side) {
      const std::string name = side == 0 ? "chosen" : "rejected";
      measures.add("logits/" + name,
                   sums[side].mean_logit / static_cast<double>(std::max<int64_t>(sums[side].tokens.labels, 1)));
      measures.add("logps/" + name, sums[side].log_probability / pairs);
      measures.add("rewards/" + name, rewards[side] / pairs);
    }
    measures.add("rewards/accuracies", wins / pairs);
    measures.add("rewards/margins", (rewards[0] - rewards[1]) / pairs);
  }
  return measures;
}

}  // namespace partita
