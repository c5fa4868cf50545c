#pragma once

#include <functional>
#include <vector>

#include "io/settings.h"
#include "text/tokenizer/fragment.h"

namespace partita {

// Appends the words of a fragment, which no token may cross. Neither the fragment nor a word is empty.
using PreTokenizer = std::function<void(const Fragment&, std::vector<Fragment>& words)>;

// From tokenizer.json's "pre_tokenizer".
PreTokenizer make_pre_tokenizer(const Settings& stage);

}  // namespace partita
