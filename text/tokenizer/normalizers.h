#pragma once

#include <functional>

#include "text/tokenizer/field.h"
#include "text/tokenizer/fragment.h"

namespace partita {

// Rewrites text before it is split into words.
using Normalizer = std::function<Fragment(Fragment)>;

// From tokenizer.json's "normalizer".
Normalizer make_normalizer(const Field& stage);

}  // namespace partita
