#pragma once

#include <functional>
#include <string>

#include "io/settings.h"
#include "model/spec.h"

namespace partita {

// Whether the checkpoint holds a tensor of this name.
using HasTensor = std::function<bool(const std::string&)>;

// Reads a config.json. Throws InputError for a family, or a value, that is not implemented.
ModelSpec describe_model(const Settings& config, const HasTensor& has_tensor);

// For generation: refuses values that the family ignores, but by which transformers' cache of keys would forget some.
void refuse_other_cache(const Settings& config, const ModelSpec& spec);

}  // namespace partita
