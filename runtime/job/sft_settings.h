#pragma once

#include <optional>

#include "runtime/job/job.h"

namespace partita {

struct Packing {
  enum class Strategy { best_fit, best_fit_split, wrapped };

  Strategy strategy = Strategy::best_fit;
  int64_t length = 0;
  int64_t parts = 1;  // runs of rows that share no pack
};

// How a decoder-only model's rows are prepared under sft and dpo.
struct SftSettings {
  std::optional<int64_t> max_length;  // none, if rows are not cut
  bool keeps_end = false;
  std::optional<Packing> packing;
  std::optional<uint64_t> shuffle_seed;
};

// Otherwise each row stays one example, cut to max_length.
inline bool divides_rows(const std::optional<SftSettings>& sft) {
  return sft && sft->packing.value_or(Packing()).strategy != Packing::Strategy::best_fit;
}

// What the rows are for. Each of `other` has a result of its own, so they are never packed.
enum class RowUse { training, validation, other };

// None unless the job is sft's or dpo's, and the model has no encoder. It may throw InputError.
std::optional<SftSettings> read_sft_settings(const Job& job, bool has_encoder, RowUse use);

}  // namespace partita
