#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/job/training_method.h"

// What DPO's and GRPO's keys say.
namespace partita {

class Job;
struct TrainingSettings;

struct DpoSettings {
  enum class Loss { sigmoid, hinge, ipo, robust, sft };
  struct Term {
    Loss loss = Loss::sigmoid;
    double weight = 1;
  };

  std::vector<Term> terms;
  double beta = 0;
  double label_smoothing = 0;
  bool precomputes_reference = false;
};

struct GrpoSettings {
  enum class Loss { dapo, grpo, dr_grpo, bnpo };
  enum class Scaling { group, batch, none };

  int64_t group = 0;             // completions of each prompt
  int64_t generation_batch = 0;  // completions that are sampled together, over all ranks
  int64_t iterations = 1;
  int64_t longest_completion = 0;

  std::vector<double> reward_weights;  // empty for ones
  Scaling scaling = Scaling::group;
  bool normalizes_each_reward = false;

  Loss loss = Loss::dapo;
  double epsilon_low = 0;
  double epsilon_high = 0;
  std::optional<double> delta;
  bool has_sequence_ratios = false;
  bool masks_cut_completions = false;
  double beta = 0;
  bool corrects_divergence = true;

  int64_t shown_completions = 0;
  bool shows_unique_prompts = false;

  int64_t prompts() const { return generation_batch / group; }
};

// Fills in the method's part of the settings, whose batch is known. It may throw InputError.
void read_objective_settings(const Job& job, int ranks, TrainingSettings& settings);

// For a command that names no method: the one that alone applies some key of the job's, or else plain training.
const TrainingMethod& method_of_keys(const Job& job);

}  // namespace partita
