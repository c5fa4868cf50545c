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

// transformers' name for an activation.
Activation activation_named(const std::string& name, const Settings& config);

// One for each family.
ModelSpec describe_t5(const Settings& config, const HasTensor& has_tensor);

}  // namespace partita
