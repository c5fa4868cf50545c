#pragma once

#include <string>
#include <vector>

#include "runtime/session/checked_job.h"

namespace partita {

// A benchmark: a model's shape, with random weights and tokens. Those that have names are in benchmarks/workloads.json.
class Workload {
 public:
  static std::vector<std::string> names();

  explicit Workload(const std::string& name);
  // Whether a file holds a definition like those, and not a job.
  static bool is_defined_by(const Settings& file) { return file.has("source_tokens"); }
  explicit Workload(Settings definition);

  // Its job keys, which flags may override.
  Settings job() const { return definition_.section("job"); }
  // Whether a step finds the prompts of the step before in the KV cache, and so only decodes.
  bool keeps_prompts() const { return definition_.get<bool>("keeps_prompts").value_or(false); }
  // One step's rows.
  CheckedJob make_job(const Job& job, int ranks) const;
  // For a simulation, which samples nothing: limits each row to a length at which sampling might have ended it.
  void draw_output_lengths(std::vector<Example>& examples) const;

 private:
  int64_t length_of(std::string_view key, int64_t row) const;
  std::optional<int64_t> mean_output_tokens() const {
    return definition_.integer("mean_output_tokens", 1, kLongestRow);
  }

  Settings definition_;
};

}  // namespace partita
