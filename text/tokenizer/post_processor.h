#pragma once

#include <cstdint>
#include <vector>

#include "io/settings.h"

namespace partita {

// The special tokens that frame a single text.
struct PostProcessor {
  std::vector<int32_t> before, after;
};

// From tokenizer.json's "post_processor". Every id must be below `vocabulary_size`.
PostProcessor make_post_processor(const Settings& stage, int32_t vocabulary_size);

}  // namespace partita
