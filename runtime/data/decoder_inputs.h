#pragma once

#include <algorithm>
#include <vector>

#include "model/limits.h"
#include "model/spec.h"

namespace partita {

// What the decoder behind an encoder reads for some labels, of which there is at least one. See ModelSpec.
template <typename Id>
std::vector<Id> decoder_inputs(std::vector<Id> labels, const ModelSpec& spec) {
  std::ranges::replace(labels, kIgnoredLabel, spec.pad_token);
  // transformers takes all pad tokens to be at the end.
  const int64_t count = std::ssize(labels) - std::ranges::count(labels, spec.pad_token);
  const Id first = spec.starts_with_last_label && count > 0 ? labels[count - 1] : spec.decoder_start_token;
  labels.insert(labels.begin(), first);
  labels.pop_back();
  return labels;
}

}  // namespace partita
