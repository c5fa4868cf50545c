#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace partita {

// The trainer whose keys and defaults a job has.
struct TrainingMethod {
  std::string_view name;  // of its command
  double learning_rate = 0;
  double logging_steps = 0;
  // As in all of TRL's trainers: bf16 over fp32 weights, gradient checkpointing if needed, and the split called test.
  bool has_trls_defaults = false;
  bool cuts_rows = false;  // max_length is the cut of a whole row, and not generation's
};

inline constexpr TrainingMethod kPlainTraining{"train", 5e-5, 500};
inline constexpr TrainingMethod kSft{"sft", 2e-5, 10, true, true};
inline constexpr TrainingMethod kDpo{"dpo", 1e-6, 10, true, true};
inline constexpr TrainingMethod kGrpo{"grpo", 1e-6, 10, true};
inline constexpr std::array kTrainingMethods{&kPlainTraining, &kSft, &kDpo, &kGrpo};

// Null if there is none.
inline const TrainingMethod* find_method(std::string_view name) {
  const auto found = std::ranges::find(kTrainingMethods, name, &TrainingMethod::name);
  return found == kTrainingMethods.end() ? nullptr : *found;
}

inline bool is_sft(const TrainingMethod& method) { return &method == &kSft; }
inline bool is_dpo(const TrainingMethod& method) { return &method == &kDpo; }
inline bool is_grpo(const TrainingMethod& method) { return &method == &kGrpo; }
// Its loss is the cross-entropy of given labels.
inline bool is_supervised(const TrainingMethod& method) { return !is_dpo(method) && !is_grpo(method); }

}  // namespace partita
