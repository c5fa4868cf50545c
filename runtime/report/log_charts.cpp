#include "runtime/report/log_charts.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "runtime/report/charts.h"

namespace partita {
namespace {

std::vector<Curve> curves_in(const std::vector<Json>& log) {
  std::vector<Curve> curves;
  for (const Json& line : log) {
    for (const auto& [key, value] : line.items()) {
      const bool is_bookkeeping = key == "step" || key == "epoch" || key.ends_with("_samples") ||
                                  key.ends_with("_runtime") || key.ends_with("num_tokens") ||
                                  key.ends_with("_samples_per_second");
      if (is_bookkeeping || !value.is_number() || !std::isfinite(value.get<double>())) continue;
      const auto known = std::ranges::find(curves, key, &Curve::name);
      (known != curves.end() ? *known : curves.emplace_back(Curve{key})).points.push_back({line.at("step"), value});
    }
  }
  return curves;
}

bool is_evaluations(const Curve& curve) { return curve.name.starts_with("eval_"); }

// Each group begins with training's curve, if it has one. eval_X and eval_SET_X go with the longest such X.
std::vector<std::vector<Curve>> group_curves(std::vector<Curve> curves) {
  std::stable_partition(curves.begin(), curves.end(), std::not_fn(is_evaluations));
  std::vector<std::vector<Curve>> groups;
  for (Curve& curve : curves) {
    const auto shared_letters = [&](const std::vector<Curve>& group) {
      const std::string& name = group.front().name;
      const bool belongs =
          is_evaluations(curve) &&
          (curve.name.ends_with("_" + name) ||
           (curve.name.ends_with("_loss") && name.ends_with("_loss") && is_evaluations(group.front())));
      return belongs ? name.size() : 0;
    };
    const auto nearest = std::ranges::max_element(groups, {}, shared_letters);
    (nearest != groups.end() && shared_letters(*nearest) > 0 ? *nearest : groups.emplace_back())
        .push_back(std::move(curve));
  }
  return groups;
}

std::string enclosed(std::string_view style, const std::string& figures) {
  return figures.empty() ? "" : R"(<div class=")" + std::string(style) + R"(">)" + figures + "</div>";
}

}  // namespace

LogCharts chart_log(const std::vector<Json>& log) {
  if (log.size() < 2) return {};  // a lone evaluation makes no curve
  LogCharts charts;
  std::string total_reward;
  for (const std::vector<Curve>& group : group_curves(curves_in(log))) {
    const Curve& first = group.front();
    const std::string& name = first.name;
    if (name == "loss" || (is_evaluations(first) && name.ends_with("_loss"))) {
      charts.losses += draw_curves(group, /*wide=*/true);
    } else if (name == "reward") {
      total_reward = draw_curves(group, /*wide=*/true);
    } else if (name.find("reward") != std::string::npos && !name.ends_with("std")) {
      charts.rewards += draw_curves(group);
    } else if (is_evaluations(first) || name.starts_with("lm_eval/")) {
      // One evaluation's metrics stand above the charts as numbers.
      if (first.points.size() > 1 || !is_evaluations(first)) charts.metrics += draw_curves(group);
    } else {
      charts.others += draw_curves(group);
    }
  }
  return {enclosed("wide", charts.losses), enclosed("wide", total_reward) + enclosed("curves", charts.rewards),
          enclosed("curves", charts.metrics), enclosed("curves", charts.others)};
}

}  // namespace partita
