#pragma once

#include <string>

#include "io/settings.h"
#include "text/tokenizer/tokenizer_json.h"

namespace partita {

// The options that the Metaspace pre-tokenizer and decoder share.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  explicit Metaspace(const Settings& stage)
      : marker(read_character(stage["replacement"])), split(stage["split"].flag_or(true)) {
    // Older files have add_prefix_space in place of prepend_scheme, and some have both.
    const bool add_prefix_space = stage["add_prefix_space"].flag_or(true);
    const Settings scheme = stage["prepend_scheme"];
    const std::string name = scheme.text_or(add_prefix_space ? "always" : "never");
    if (name != "always" && name != "first" && name != "never") scheme.refuse_unsupported("always, first, never");
    if (!add_prefix_space && name != "never") scheme.refuse("it must be \"never\" where add_prefix_space is false");
    prepend = name == "always" ? Prepend::kAlways : name == "first" ? Prepend::kFirst : Prepend::kNever;
  }

  std::string marker;  // stands for a space
  bool split;
  Prepend prepend;
};

}  // namespace partita
