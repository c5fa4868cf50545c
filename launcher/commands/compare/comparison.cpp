#include "launcher/commands/compare/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "runtime/job/metric_names.h"
#include "text/metrics/metric_tokenizers.h"

namespace partita {
namespace {

// A timed run may lose this much to its host's other work.
constexpr double kNoiseSeconds = 1;
// However short or uneven the runs, noise never excuses a halving.
constexpr double kMostExcusedLoss = 0.45;

enum class Better { higher, lower, equal };

struct Rule {
  Better better = Better::equal;
  double tolerance = 0;
  bool is_relative = true;  // to the base
};

std::string figure_text(std::optional<double> value) {
  if (!value) return "none";
  return *value == std::round(*value) ? fmt::format("{:.0f}", *value) : fmt::format("{:.6g}", *value);
}

Check check_figure(const std::string& name, double base, std::optional<double> fresh, const Rule& rule) {
  const auto amount = [](double value, bool is_share) {
    return is_share ? fmt::format("{:+.4g}%", 100 * value) : fmt::format("{:+.6g}", value);
  };
  Check check{name, figure_text(base), figure_text(fresh)};
  check.allowed = rule.tolerance == 0
                      ? "0"
                      : amount(rule.better == Better::higher ? -rule.tolerance : rule.tolerance, rule.is_relative);
  if (!fresh) {
    check.failure = fmt::format("{} was {}, and is now missing or not a number", name, check.base);
    return check;
  }
  const double rise = *fresh - base;
  const bool is_share = rule.is_relative && base != 0;
  check.change = rise == 0 ? "0" : amount(is_share ? rise / std::abs(base) : rise, is_share);
  const double harm = rule.better == Better::equal ? std::abs(rise) : rule.better == Better::lower ? rise : -rise;
  if (harm > rule.tolerance * (rule.is_relative ? std::abs(base) : 1)) {
    check.failure = fmt::format("{} {} from {} to {} ({}; allowed: {})", name, rise > 0 ? "rose" : "fell", check.base,
                                check.fresh, check.change, check.allowed);
  }
  return check;
}

// A loss that is not finite is written as null.
std::optional<double> figure_in(const Settings& file, std::string_view key) {
  const Json* value = file.find(key);
  return value != nullptr && value->is_number() ? std::optional(value->get<double>()) : std::nullopt;
}

bool names_metric(std::string_view word, std::string_view metric) {
  return word == metric || word == metric.substr(metric.find('_') + 1);
}

// Empty for a figure that is no measure of quality.
std::optional<Better> direction_of(const std::string& metric, const std::vector<std::string>& lower_is_better) {
  const auto ends_with_any = [&](std::initializer_list<std::string_view> endings) {
    return std::ranges::any_of(endings, [&](std::string_view ending) { return metric.ends_with(ending); });
  };
  if (std::ranges::any_of(lower_is_better, [&](const auto& word) { return names_metric(word, metric); })) {
    return Better::lower;
  }
  if (ends_with_any({"_runtime", "_per_second", "_gen_len", "_entropy", "_num_tokens"}) || metric == "epoch")
    return std::nullopt;
  if (metric.ends_with("_samples") || metric == "step") return Better::equal;
  return should_fall(metric) ? Better::lower : Better::higher;
}

void require_metric(const Key& key, std::string_view word, const Settings& metrics) {
  for (const auto& item : metrics.values().items()) {
    if (names_metric(word, item.key())) return;
  }
  key.refuse(fmt::format("the base has no metric {}", quote(word)));
}

// Keyed by metric, with or without its prefix.
Settings read_own_tolerances(const ConfigKey& key, const Settings& metrics) {
  const Setting setting = key.setting();
  if (!setting) return {};
  const Json values = setting.value().is_string() ? parse_json(*setting.text(), setting.key()) : setting.value();
  if (!values.is_object()) setting.refuse(R"(it must give metrics their tolerances, as {"rouge1": 0.02})");
  for (const auto& item : values.items()) require_metric(key, item.key(), metrics);
  return {values, setting.key()};
}

void check_metrics(const Settings& base, const Settings& fresh, const CompareKeys& keys, std::vector<Check>& checks) {
  const double usual = keys.metric_tolerance.value();
  const Settings own = read_own_tolerances(keys.metric_tolerances, base);
  const std::vector<std::string> lower_is_better = keys.lower_is_better.value();
  for (const std::string& word : lower_is_better) require_metric(keys.lower_is_better, word, base);
  for (const auto& item : base.values().items()) {
    const std::string& metric = item.key();
    const std::optional<Better> better = direction_of(metric, lower_is_better);
    if (!better || !item.value().is_number()) continue;
    double tolerance = usual;
    for (const auto& entry : own.values().items()) {
      if (names_metric(entry.key(), metric)) tolerance = Setting(own, entry.key()).number(0).value_or(usual);
    }
    const Rule rule = better == Better::equal ? Rule{.is_relative = false} : Rule{*better, tolerance};
    checks.push_back(check_figure(metric, item.value().get<double>(), figure_in(fresh, metric), rule));
  }
}

// Scores from different tokenizers say nothing of each other. A run that names none had the default.
void check_tokenizers(const Settings& base, const Settings& fresh, std::vector<Check>& checks) {
  const MetricTokenizers usual;
  for (const auto& item : base.values().items()) {
    const std::string& metric = item.key();
    const bool is_rouge = metric.ends_with("_rouge1");
    if ((!is_rouge && !metric.ends_with("_bleu")) || !fresh.has(metric)) continue;
    const std::string key = metric.substr(0, metric.size() - (is_rouge ? 1 : 0)) + "_tokenizer";
    const std::string fallback(is_rouge ? name_of(usual.rouge) : name_of(usual.bleu));
    Check check{key, base.get<std::string>(key).value_or(fallback), fresh.get<std::string>(key).value_or(fallback)};
    if (check.base == check.fresh) continue;
    check.failure = fmt::format("{} was {}, and is now {}, so the scores cannot be compared; run the base again", key,
                                check.base, check.fresh);
    checks.push_back(std::move(check));
  }
}

std::string one_or_all(const Json& values) {
  const Json& shown = values.size() == 1 ? values.front() : values;
  return shown.is_string() ? shown.get<std::string>() : shown.dump();
}

Check check_predictions(const std::vector<PredictedRow>& base, const std::optional<std::vector<PredictedRow>>& fresh,
                        const CompareKeys& keys, Comparison& result) {
  const double stated = keys.max_changed_predictions.value();
  const auto rows = static_cast<double>(base.size());
  const bool ignores = keys.ignore_predictions.value();
  const double allowed = ignores ? rows : std::floor(stated < 1 ? stated * rows + 1e-9 : stated);
  const int64_t shown = ignores && !keys.max_shown_rows ? 0 : keys.max_shown_rows.value();
  Check check{"predictions", fmt::format("{} rows", base.size()),
              fresh ? fmt::format("{} rows", fresh->size()) : "none", "",
              ignores ? "any" : fmt::format("{} changed", figure_text(allowed))};
  if (!fresh || fresh->size() != base.size()) {
    check.failure = fmt::format("predictions.jsonl had {}, and now has {}", check.base, check.fresh);
    return check;
  }
  for (int64_t index = 0; index < std::ssize(base); ++index) {
    const PredictedRow& before = base[index];
    const PredictedRow& now = (*fresh)[index];
    if (before.input != now.input) {
      check.failure = fmt::format("the runs read different data: row {}'s input was {}, and is now {}", index,
                                  quote(before.input.value_or("")), quote(now.input.value_or("")));
      return check;
    }
    if (before.texts == now.texts && before.token_ids == now.token_ids) continue;
    if (result.changed_count++ >= shown) continue;
    const auto differing = before.texts == now.texts ? &PredictedRow::token_ids : &PredictedRow::texts;
    result.changed_rows.push_back(
        {index, before.input.value_or(""), one_or_all(before.*differing), one_or_all(now.*differing)});
  }
  check.change = fmt::format("{} changed", result.changed_count);
  if (static_cast<double>(result.changed_count) > allowed) {
    check.failure = fmt::format("{} of {} predictions changed (allowed: {})", result.changed_count, base.size(),
                                figure_text(allowed));
  }
  return check;
}

// The share of its speed that a run can lose by chance.
double timing_noise(const RunRecord& run) {
  if (run.bench) {
    const double median = Setting(*run.bench, "median_ms").positive().value();
    return (figure_in(*run.bench, "max_ms").value_or(median) - figure_in(*run.bench, "min_ms").value_or(median)) /
           median;
  }
  for (const char* key : {"train_runtime", "eval_runtime", "predict_runtime"}) {
    if (const auto seconds = figure_in(run.metrics, key)) return kNoiseSeconds / (kNoiseSeconds + *seconds);
  }
  return 0;
}

std::optional<double> throughput_of(const RunRecord& run) {
  if (run.bench) return 1e3 / Setting(*run.bench, "median_ms").positive().value();
  return figure_in(run.report, "tokens_per_second");
}

void check_costs(const RunRecord& base, const RunRecord& fresh, const CompareKeys& keys, std::vector<Check>& checks) {
  const double stated = keys.throughput_tolerance.value();
  const double noise = std::max(timing_noise(base), timing_noise(fresh));
  if (const std::optional<double> speed = throughput_of(base)) {
    checks.push_back(check_figure(base.bench ? "throughput (steps_per_second)" : "throughput (tokens_per_second)",
                                  *speed, throughput_of(fresh),
                                  {Better::higher, std::max(stated, std::min(stated + noise, kMostExcusedLoss))}));
  }
  const Rule memory{Better::lower, keys.memory_tolerance.value()};
  const Rule invalidations{Better::lower, keys.max_new_invalidations.value(), /*is_relative=*/false};
  for (const auto& [key, rule] : {std::pair{"peak_memory_bytes", memory}, {"trace_invalidations", invalidations}}) {
    if (const auto figure = figure_in(base.report, key)) {
      checks.push_back(check_figure(key, *figure, figure_in(fresh.report, key), rule));
    }
  }
}

void note_differences(const Settings& base, const Settings& fresh, std::initializer_list<const char*> keys,
                      std::vector<std::string>& notes) {
  for (const char* key : keys) {
    if (base.has(key) && fresh.has(key) && *base.find(key) != *fresh.find(key)) {
      notes.push_back(fmt::format("{} was {}, and is now {}", key, quote(*base.find(key)), quote(*fresh.find(key))));
    }
  }
}

}  // namespace

int64_t Comparison::failures() const {
  return std::ranges::count_if(checks, [](const Check& check) { return !check.failure.empty(); });
}

Comparison compare_runs(const RunRecord& base, const RunRecord& fresh, const CompareKeys& keys) {
  if (base.bench.has_value() != fresh.bench.has_value()) {
    throw InputError("only {} is a result of `partita bench`; compare two of those, or two output folders",
                     base.bench ? base.name : fresh.name);
  }
  Comparison result{base.name, fresh.name};
  if (base.bench && fresh.bench) {
    note_differences(*base.bench, *fresh.bench, {"workload", "parameters", "rows"}, result.notes);
  } else {
    check_metrics(base.metrics, fresh.metrics, keys, result.checks);
    check_tokenizers(base.metrics, fresh.metrics, result.checks);
  }
  if (base.predictions) result.checks.push_back(check_predictions(*base.predictions, fresh.predictions, keys, result));
  check_costs(base, fresh, keys, result.checks);
  result.significances = test_differences(base, fresh);
  if (result.checks.empty()) throw InputError("{} holds no figure to compare", base.name);
  note_differences(base.report, fresh.report, {"device_name", "ranks", "dtype", "batch_size"}, result.notes);
  return result;
}

}  // namespace partita
