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

// Its points are finite, and there is at least one.
struct Curve {
  std::string name;
  std::vector<CurvePoint> points;
};

// One chart. A `wide` one takes the page's width.
std::string draw_curves(std::span<const Curve> curves, bool wide = false);

// One pass, and the compute and gathers that fall within it.
std::string draw_pass(const Timeline::Span& pass, std::span<const Timeline::Span> spans);

}  // namespace partita
