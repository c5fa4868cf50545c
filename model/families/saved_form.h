#pragma once

#include <map>
#include <string>

#include "model/families/registry.h"

namespace partita {

// What transformers needs, beside the trained tensors, to build the model that was trained.
struct SavedForm {
  Json config;
  std::map<std::string, std::string> copies;  // further tensors, and the trained one that each repeats
};

// `has_tensor` answers for the tensors that are trained.
SavedForm saved_form(const Settings& config, const HasTensor& has_tensor, int64_t vocabulary);

}  // namespace partita
