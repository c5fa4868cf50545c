#pragma once

#include <functional>

#include "io/settings.h"
#include "text/tokenizer/fragment.h"

namespace partita {

// Rewrites text before it is split into words.
using Normalizer = std::function<Fragment(Fragment)>;

// From tokenizer.json's "normalizer".
Normalizer make_normalizer(const Settings& stage);

}  // namespace partita
