#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "runtime/job/key_types.h"

namespace partita {

struct MetricNames {
  bool rouge = false;
  bool bleu = false;
  bool exact_match = false;
  bool last_word = false;
  std::string language;  // target_lang, or empty

  bool need_text() const { return rouge || bleu || exact_match; }
};

// Nothing, if the key is absent.
std::optional<MetricNames> read_metric_names(const WordsKey& metrics);

// Whether a lower value is the better one, where the user does not say.
bool should_fall(std::string_view metric);

}  // namespace partita
