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

  void cover(double value) {
    least = std::min(least, value);
    most = std::max(most, value);
  }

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

std::string caption(const std::string& title, const std::string& detail, std::string_view style = "") {
  return fmt::format(R"(<div><b class="{}">{}</b> <span>{}</span></div>)", style, escaped(title), escaped(detail));
}

std::string figure(const std::string& title, const std::string& captions, int width, int height,
                   const std::string& shapes) {
  return fmt::format(
      R"(<figure><figcaption>{1}</figcaption><svg viewBox="0 0 {2} {3}" role="img" aria-label="{0}">{4}</svg></figure>)"
      "\n",
      escaped(title), captions, width, height, shapes);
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

std::string draw_curves(std::span<const Curve> curves, bool wide) {
  constexpr size_t kMostDots = 40;
  constexpr size_t kColours = 4;  // in page.css
  const int width = wide ? 1100 : 360;
  const int height = wide ? 280 : 190;
  Axis across{INFINITY, -INFINITY, 58, width - 16.0};
  Axis up{INFINITY, -INFINITY, height - 30.0, 10};
  for (const Curve& curve : curves) {
    for (const auto& [step, value] : curve.points) {
      across.cover(step);
      up.cover(value);
    }
  }

  std::string shapes;
  for (const double value : up.ticks()) {
    shapes += rule(across.from, up.at(value), across.to, up.at(value)) +
              label(across.from - 8, up.at(value) + 4, "end", fmt::format("{:.6g}", value));
  }
  for (const double step : across.ticks(1))
    shapes += label(across.at(step), height - 8, "middle", fmt::format("{:.0f}", step));
  std::string captions;
  for (size_t index = 0; index < curves.size(); ++index) {
    const auto& [name, points] = curves[index];
    const std::string style = fmt::format("curve{}", index % kColours);
    captions += caption(name, fmt::format("{:.5g} at step {:.0f}", points.back().value, points.back().step),
                        curves.size() > 1 ? style : "");
    std::string path;
    std::string dots;
    for (const auto& [step, value] : thinned(points)) {
      path += fmt::format("{:.1f},{:.1f} ", across.at(step), up.at(value));
      if (points.size() > kMostDots) continue;
      dots += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3"><title>step {:.0f}: {:.6g}</title></circle>)",
                          across.at(step), up.at(value), step, value);
    }
    shapes += fmt::format(R"(<g class="{}">{}<polyline points="{}"/></g>)", style, dots, path);
  }
  return figure(curves.front().name, captions, width, height, shapes);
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
                caption(pass.name, fmt::format("{:.4g} ms; compute runs for {:.0f}% of it, and gathers for {:.0f}%",
                                               milliseconds, 100 * computing, 100 * gathering)),
                kWidth, kHeight, shapes);
}

}  // namespace partita
