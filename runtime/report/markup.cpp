#include "runtime/report/markup.h"

#include <fmt/format.h>

#include "core/printable.h"

namespace partita {

std::string escaped(std::string_view text) {
  std::string result;
  for (const char byte : printable(text)) {
    const bool is_markup = std::string_view("&<>\"").find(byte) != std::string_view::npos;
    result += is_markup ? fmt::format("&#{};", int{byte}) : std::string(1, byte);
  }
  return result;
}

}  // namespace partita
