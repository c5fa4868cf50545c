#pragma once

#include <string>
#include <vector>

#include "launcher/commands/compare/significance.h"
#include "runtime/job/keys/command_keys.h"

namespace partita {

struct Check {
  std::string name;
  std::string base;
  std::string fresh;
  std::string change;
  std::string allowed;
  std::string failure;  // the cause, as a sentence; empty if it passed
};

struct ChangedRow {
  int64_t index = 0;
  std::string input;
  std::string base;
  std::string fresh;
};

struct Comparison {
  std::string base_name;
  std::string fresh_name;
  std::vector<Check> checks;
  int64_t changed_count = 0;
  std::vector<ChangedRow> changed_rows;  // the first of them
  std::vector<std::string> notes;        // ways in which the runs were set up differently
  std::vector<Significance> significances;

  int64_t failures() const;
};

// By the job's tolerances. Whatever the base has and the fresh run lacks is a failure.
Comparison compare_runs(const RunRecord& base, const RunRecord& fresh, const CompareKeys& keys);

}  // namespace partita
