#pragma once

#include <string_view>
#include <vector>

#include "io/settings.h"
#include "text/regex.h"

namespace partita {

// What becomes of the matches at which a text is split.
enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

// From a stage's "behavior"; kIsolated where it is absent.
SplitBehavior read_split_behavior(const Settings& name);

// Each character that passes `test` is a match of its own.
std::vector<Regex::Match> find_characters(std::string_view text, bool (*test)(std::string_view));

// The non-empty parts of `text`. With `invert`, the stretches between the matches count as the matches.
std::vector<std::string_view> split(std::string_view text, const std::vector<Regex::Match>& matches,
                                    SplitBehavior behavior, bool invert = false);

}  // namespace partita
