#pragma once

#include <vector>

#include "io/settings.h"

// Limits on a tokenizer's stages, since a few that each double a text would fill any memory.
namespace partita {

constexpr size_t kLongestReplacement = 64;  // bytes that a stage may put in for one match

// The stages inside any Sequence, whose key for them is `list`, in their order.
std::vector<Settings> flatten_stages(const Settings& stage, const char* list);

// Throws InputError if stages have made far more of a text than it was.
void require_bounded_growth(size_t bytes_before, size_t bytes_now);

}  // namespace partita
