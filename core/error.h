#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

#include "core/printable.h"

namespace partita {

// Something went wrong while running: exit status 1. The message is safe to show, and so holds no NUL.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(as_message(fmt::format(message, std::forward<Args>(args)...))) {}
};

// The user's input is refused: exit status 2. The message names the file, line or key, the value and the remedy.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace partita
