#pragma once

#include <string>

#include "launcher/commands/compare/comparison.h"

// In each, the text of rows, metrics and paths stays text.
namespace partita {

std::string for_terminal(const Comparison& comparison);
std::string as_markdown(const Comparison& comparison);
// A test case for each check.
std::string as_junit_xml(const Comparison& comparison);

}  // namespace partita
