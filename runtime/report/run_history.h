#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "io/json.h"

namespace partita {

// The jobs whose steps make up a run, oldest first. A job that resumes a checkpoint adds itself to that checkpoint's
// history, so a run that was rewound, and another run altogether, can each be told from this one.
class RunHistory {
 public:
  // The steps that one job added to the run.
  struct Stretch {
    std::string job;        // empty for a checkpoint that names none
    int64_t last_step = 0;  // that the run took from this job
    std::string folder;     // the job's output_dir, if the run has since moved to another
  };

  RunHistory() = default;
  // Reads what up_to() wrote, and throws Json::exception for anything else.
  explicit RunHistory(const Json& stretches);
  // The history of the checkpoint with this `progress`.
  static RunHistory of(const Json& progress);

  // This history with `job` at its end, and no limit on that job's steps.
  RunHistory continued_by(const std::string& job) const;
  // This history for a run that goes on outside `folder`, where its checkpoints so far stay.
  RunHistory leaving(const std::filesystem::path& folder) const;
  // This history as the checkpoint of `step` holds it.
  Json up_to(int64_t step) const;

  const std::vector<Stretch>& stretches() const { return stretches_; }
  const std::string& last_job() const { return stretches_.back().job; }
  // Whether a checkpoint is a step of this run. It lies in `folder`, as a stretch names that.
  bool includes(const RunHistory& checkpoint, const std::string& folder = "") const;
  // The last step up to which the two are the same run, or -1 if they never were.
  int64_t last_shared_step(const RunHistory& other) const;

 private:
  std::vector<Stretch> stretches_;
};

}  // namespace partita
