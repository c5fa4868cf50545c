#pragma once

#include <string>
#include <vector>

namespace partita {

// What `doctor` has to say beyond its figures. The text ends with a remedy.
struct Finding {
  // A problem would stop a job or spoil its results, and a warning would only slow it or stop some kinds of job.
  enum class Kind { warning, problem };

  Kind kind = Kind::warning;
  std::string text;
};

using Findings = std::vector<Finding>;

}  // namespace partita
