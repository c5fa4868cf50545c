#include "launcher/commands/compare/significance.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/random.h"
#include "runtime/evaluation/text_metrics.h"
#include "text/metrics/bleu.h"
#include "text/metrics/rouge.h"

namespace partita {
namespace {

double ratio_of_sums(std::span<const double> sums) { return sums[0] / sums[1]; }

// The lengths of n-grams in turn, each with its predicted and matched count, and then the references' length.
double bleu_of_sums(std::span<const double> sums) {
  BleuCounts counts{.reference_length = std::llround(sums.back())};
  for (size_t order = 0; order < BleuCounts::kLongestNgram; ++order) {
    counts.predicted[order] = std::llround(sums[2 * order]);
    counts.matched[order] = std::llround(sums[2 * order + 1]);
  }
  return counts.score();
}

// One run's rows, by the metric's name. In a named set, that starts with the set's.
class TermsOfRun {
 public:
  // `metrics` says which text metrics to take, and with which tokenizers.
  TermsOfRun(const RunRecord& run, const Settings& metrics) : metrics_(metrics) {
    for (const auto& [set, loss, labels] : run.scores) add(set, "loss", {loss, static_cast<double>(labels)});
    if (!run.predictions) return;
    for (const PredictedRow& row : *run.predictions) {
      if (row.reward) add(row.set, "reward", {*row.reward, 1});
      if (!row.references.empty() && row.texts.front().is_string()) add_texts(row);
    }
  }

  std::map<std::string, RowTerms> terms;

 private:
  static std::string name_in(const std::string& set, const std::string& metric) {
    return set.empty() ? metric : set + "_" + metric;
  }

  void add(const std::string& set, const std::string& metric, std::vector<double> row) {
    terms[name_in(set, metric)].push_back(std::move(row));
  }

  // Predictions are the test rows' if there are any, so those metrics come first.
  Json reported(const std::string& set, const std::string& metric) const {
    for (const char* prefix : {"predict_", "test_", "eval_"}) {
      if (const Json* value = metrics_.find(prefix + name_in(set, metric))) return *value;
    }
    return nullptr;
  }

  template <typename Tokenizer>
  Tokenizer tokenizer_of(const std::string& set, const char* key, std::initializer_list<Tokenizer> all) const {
    const Json name = reported(set, key);
    const auto* const found = std::ranges::find_if(all, [&](Tokenizer each) { return name == name_of(each); });
    return found != all.end() ? *found : *all.begin();
  }

  void add_texts(const PredictedRow& row) {
    const std::string text = row.texts.front();
    if (!reported(row.set, "exact_match").is_null())
      add(row.set, "exact_match", {matches_exactly(text, row.references) ? 1.0 : 0.0, 1});
    if (!reported(row.set, "rouge1").is_null()) {
      const RougeScores scores =
          rouge(row.references, text,
                tokenizer_of(row.set, "rouge_tokenizer", {RougeTokenizer::kDefault, RougeTokenizer::kUnicode}));
      for (const auto& [name, score] : {std::pair{"rouge1", scores.rouge1},
                                        {"rouge2", scores.rouge2},
                                        {"rougeL", scores.rougeL},
                                        {"rougeLsum", scores.rougeLsum}})
        add(row.set, name, {100 * score, 1});
    }
    if (reported(row.set, "bleu").is_null()) return;
    BleuCounts counts;
    counts.add(
        text, row.references,
        tokenizer_of(row.set, "bleu_tokenizer", {BleuTokenizer::k13a, BleuTokenizer::kZh, BleuTokenizer::kChar}));
    std::vector<double> all;
    for (size_t order = 0; order < BleuCounts::kLongestNgram; ++order)
      all.insert(all.end(), {static_cast<double>(counts.predicted[order]), static_cast<double>(counts.matched[order])});
    all.push_back(static_cast<double>(counts.reference_length));
    add(row.set, "bleu", std::move(all));
  }

  const Settings& metrics_;
};

bool have_same_rows(const RunRecord& base, const RunRecord& fresh) {
  const auto is_same = [](const PredictedRow& one, const PredictedRow& other) {
    return one.input == other.input && one.references == other.references;
  };
  if (base.predictions && fresh.predictions && !std::ranges::equal(*base.predictions, *fresh.predictions, is_same))
    return false;
  return base.scores.empty() || fresh.scores.empty() ||
         std::ranges::equal(base.scores, fresh.scores, {}, &RowLoss::labels, &RowLoss::labels);
}

}  // namespace

Significance permutation_test(const RowTerms& base, const RowTerms& fresh, const MetricOfSums& metric) {
  constexpr size_t kMostEnumerated = 13;
  constexpr int64_t kRandomDeals = 9999;
  const size_t width = base.at(0).size();
  std::vector<double> base_sums(width);
  std::vector<double> fresh_sums(width);
  std::vector<double> changes;  // [changed rows, width]
  for (size_t row = 0; row < base.size(); ++row) {
    for (size_t term = 0; term < width; ++term) {
      base_sums[term] += base[row][term];
      fresh_sums[term] += fresh[row][term];
      if (base[row] != fresh[row]) changes.push_back(fresh[row][term] - base[row][term]);
    }
  }
  Significance result{.base = metric(base_sums), .fresh = metric(fresh_sums)};
  // A deal that ties with the runs' own must count, however its sums have rounded.
  const double least = std::abs(result.fresh - result.base) - 1e-12 * std::abs(result.base);

  const size_t changed = changes.size() / width;
  const bool enumerates = changed <= kMostEnumerated;
  const int64_t deals = enumerates ? (int64_t{1} << changed) - 1 : kRandomDeals;
  int64_t as_large = 1;  // the runs' own deal
#pragma omp parallel for reduction(+ : as_large)
  for (int64_t deal = 1; deal <= deals; ++deal) {
    std::vector<double> one = base_sums;
    std::vector<double> other = fresh_sums;
    uint64_t swaps = deal;
    for (size_t row = 0; row < changed; ++row, swaps >>= 1) {
      if (!enumerates && row % 64 == 0) swaps = random_bits(deal, row);
      for (size_t term = 0; term < width; ++term) {
        const double moved = static_cast<double>(swaps & 1) * changes[row * width + term];
        one[term] += moved;
        other[term] -= moved;
      }
    }
    as_large += std::abs(metric(other) - metric(one)) >= least ? 1 : 0;
  }
  result.p_value = static_cast<double>(as_large) / static_cast<double>(deals + 1);
  return result;
}

std::vector<Significance> test_differences(const RunRecord& base, const RunRecord& fresh) {
  std::vector<Significance> results;
  if (!have_same_rows(base, fresh)) return results;
  const TermsOfRun before(base, base.metrics);
  const TermsOfRun now(fresh, base.metrics);
  for (const auto& [name, rows] : before.terms) {
    const auto other = now.terms.find(name);
    if (other == now.terms.end() || other->second.size() != rows.size() || other->second == rows) continue;
    Significance result = permutation_test(rows, other->second, name.ends_with("bleu") ? bleu_of_sums : ratio_of_sums);
    result.metric = name;
    if (std::isfinite(result.fresh - result.base)) results.push_back(std::move(result));
  }
  return results;
}

}  // namespace partita
