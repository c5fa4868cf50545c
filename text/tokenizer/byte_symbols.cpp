#include "text/tokenizer/byte_symbols.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <unordered_map>

#include "text/unicode.h"

namespace partita {
namespace {

// A byte that is visible in Latin-1 keeps its code point; the others take those from 256 up, in order.
struct Alphabet {
  Alphabet() {
    int spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool visible = ('!' <= byte && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
      symbols[byte] = to_utf8(visible ? byte : spare++);
      bytes[symbols[byte]] = static_cast<char>(byte);
    }
  }

  std::array<std::string, 256> symbols;
  std::unordered_map<std::string_view, char> bytes;
};

const Alphabet& alphabet() {
  static const Alphabet kAlphabet;
  return kAlphabet;
}

}  // namespace

std::string to_byte_symbols(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += alphabet().symbols[static_cast<uint8_t>(byte)];
  return text;
}

std::string from_byte_symbols(std::string_view token) {
  std::string bytes;
  for (const std::string_view symbol : characters_of(token)) {
    const auto found = alphabet().bytes.find(symbol);
    if (found == alphabet().bytes.end()) return std::string(token);
    bytes += found->second;
  }
  return bytes;
}

std::string byte_piece(char byte) { return fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte)); }

std::optional<char> byte_of_piece(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace partita
