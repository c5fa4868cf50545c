#pragma once

#include "io/json.h"

namespace partita {

// A job or a config that is fit to be stored or shown. At any depth, each key that names a secret is dropped, and
// secrets inside texts are masked. It is not for a vocabulary, whose keys are words.
Json without_secrets(Json value);

}  // namespace partita
