#pragma once

#include <optional>

#include "io/layered_settings.h"

namespace partita {

struct MetricNames {
  bool rouge = false;
  bool bleu = false;
  bool exact_match = false;
  bool last_word = false;

  bool need_text() const { return rouge || bleu || exact_match; }
};

// Nothing, if the key is absent.
std::optional<MetricNames> read_metric_names(const Setting& metrics);

}  // namespace partita
