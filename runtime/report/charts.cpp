#include "runtime/report/charts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "runtime/report/markup.h"

namespace partita {
namespace {

// Maps values to pixels.
struct Axis {
  double least = 0;
  double most = 0;
  double from = 0;
  double to = 0;

  double at(double value) const {
    return most > least ? from + (value - least) / (most - least) * (to - from) : (from + to) / 2;
  }

  // Multiples of 1, 2 or 5 times a power of ten.
  std::vector<double> ticks(double least_spacing = 0) const {
    const double rough = std::max((most - least) / 5, least_spacing);
    if (most <= least || rough < 1e-5 * std::abs(most) || !std::isfinite(rough)) return {least};
    const double power = std::pow(10, std::floor(std::log10(rough)));
    const double spacing = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
    std::vector<double> values;
    for (auto i = std::llround(std::ceil(least / spacing)); static_cast<double>(i) * spacing <= most; ++i) {
      values.push_back(static_cast<double>(i) * spacing);
    }
    return values;
  }
};

std::string label(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor, escaped(text));
}

std::string rule(double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<line x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"/>)", x1, y1, x2, y2);
}

std::string figure(const std::string& title, const std::string& detail, int width, int height,
                   const std::string& shapes) {
  return fmt::format(
      R"(<figure><figcaption><b>{0}</b> <span>{1}</span></figcaption><svg viewBox="0 0 {2} {3}" role="img" aria-label="{0}">{4}</svg></figure>)"
      "\n",
      escaped(title), escaped(detail), width, height, shapes);
}

// Of each run of points, the least and the greatest, so that no spike is lost.
std::vector<CurvePoint> thinned(const std::vector<CurvePoint>& points) {
  constexpr size_t kRuns = 300;
  const size_t run = (points.size() + kRuns - 1) / kRuns;
  std::vector<CurvePoint> kept;
  for (size_t first = 0; first < points.size(); first += run) {
    const auto part = std::span(points).subspan(first, std::min(run, points.size() - first));
    const auto [low, high] = std::ranges::minmax_element(part, {}, &CurvePoint::value);
    kept.push_back(*std::min(low, high));
    if (low != high) kept.push_back(*std::max(low, high));
  }
  return kept;
}

}  // namespace

std::string draw_curve(const std::string& title, const std::vector<CurvePoint>& points) {
  constexpr int kWidth = 360;
  constexpr int kHeight = 190;
  constexpr size_t kMostDots = 40;
  const auto [first, last] = std::ranges::minmax(points, {}, &CurvePoint::step);
  const auto [low, high] = std::ranges::minmax(points, {}, &CurvePoint::value);
  const Axis across{first.step, last.step, 58, kWidth - 16};
  const Axis up{low.value, high.value, kHeight - 30, 10};

  std::string shapes;
  for (const double value : up.ticks()) {
    shapes += rule(across.from, up.at(value), across.to, up.at(value)) +
              label(across.from - 8, up.at(value) + 4, "end", fmt::format("{:.6g}", value));
  }
  for (const double step : across.ticks(1))
    shapes += label(across.at(step), kHeight - 8, "middle", fmt::format("{:.0f}", step));
  std::string path;
  for (const auto& [step, value] : thinned(points)) {
    path += fmt::format("{:.1f},{:.1f} ", across.at(step), up.at(value));
    if (points.size() > kMostDots) continue;
    shapes += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>step {:.0f}: {:.6g}</title></circle>)",
                          across.at(step), up.at(value), step, value);
  }
  return figure(title, fmt::format("{:.5g} at step {:.0f}", points.back().value, points.back().step), kWidth, kHeight,
                fmt::format(R"({}<polyline points="{}"/>)", shapes, path));
}

std::string draw_pass(const Timeline::Span& pass, std::span<const Timeline::Span> spans) {
  constexpr int kWidth = 1100;
  constexpr int kHeight = 84;
  const double milliseconds = 1e3 * (pass.end - pass.start);
  const Axis across{0, milliseconds, 66, kWidth - 30};
  std::string shapes;
  for (const double time : across.ticks()) {
    shapes += rule(across.at(time), 2, across.at(time), 62) +
              label(across.at(time), 78, "middle", fmt::format("{:.6g} ms", time));
  }

  // Returns the share of the pass that the lane is busy.
  const auto draw_lane = [&](Timeline::Lane lane, std::string_view name, double top) {
    shapes += label(across.from - 8, top + 16, "end", name);
    double busy = 0;
    for (const Timeline::Span& span : spans) {
      const double start = 1e3 * (std::max(span.start, pass.start) - pass.start);
      const double end = 1e3 * (std::min(span.end, pass.end) - pass.start);
      if (span.lane != lane || end <= start) continue;
      busy += end - start;
      shapes += fmt::format(
          R"(<rect class="{}" x="{:.2f}" y="{}" width="{:.2f}" height="24"><title>{}: {:.3f} ms</title></rect>)", name,
          across.at(start), top, std::max(across.at(end) - across.at(start) - 0.5, 0.5), escaped(span.name),
          1e3 * (span.end - span.start));
    }
    return busy / milliseconds;
  };
  const double computing = draw_lane(Timeline::Lane::compute, "compute", 5);
  const double gathering = draw_lane(Timeline::Lane::gathers, "gathers", 35);
  return figure(pass.name,
                fmt::format("{:.4g} ms; compute runs for {:.0f}% of it, and gathers for {:.0f}%", milliseconds,
                            100 * computing, 100 * gathering),
                kWidth, kHeight, shapes);
}

}  // namespace partita
