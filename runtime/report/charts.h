#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/timeline.h"

// The page's figures, as inline SVG that page.css colours.
namespace partita {

struct CurvePoint {
  double step = 0;
  double value = 0;
};

// `points` are finite, and there is at least one.
std::string draw_curve(const std::string& title, const std::vector<CurvePoint>& points);

// One pass, and the compute and gathers that fall within it.
std::string draw_pass(const Timeline::Span& pass, std::span<const Timeline::Span> spans);

}  // namespace partita
