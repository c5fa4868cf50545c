#pragma once

#include <string>
#include <vector>

#include "runtime/session/checked_job.h"

namespace partita {

// A benchmark of benchmarks/workloads.json: a real model's shape, with random weights and tokens.
class Workload {
 public:
  static std::vector<std::string> names();

  explicit Workload(const std::string& name);

  // Its job keys, which flags may override.
  Settings job() const { return definition_.section("job"); }
  // One step's rows.
  CheckedJob make_job(const Job& job, int ranks) const;

 private:
  Settings definition_;
};

}  // namespace partita
