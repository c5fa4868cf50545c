#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace partita {

// Something went wrong while running: exit status 1.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

// The user's input is refused: exit status 2. The message names the file, line or key, the value and the remedy.
class InputError : public Error {
 public:
  using Error::Error;
};

}  // namespace partita
