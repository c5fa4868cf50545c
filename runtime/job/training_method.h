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
};

inline constexpr TrainingMethod kPlainTraining{"train", 5e-5, 500};
inline constexpr TrainingMethod kSft{"sft", 2e-5, 10, true};

// Null if there is none.
inline const TrainingMethod* find_method(std::string_view name) {
  static constexpr std::array kMethods{&kPlainTraining, &kSft};
  const auto found = std::ranges::find(kMethods, name, &TrainingMethod::name);
  return found == kMethods.end() ? nullptr : *found;
}

inline bool is_sft(const TrainingMethod& method) { return &method == &kSft; }

}  // namespace partita
