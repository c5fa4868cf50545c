#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace partita {

// GPT-2's alphabet, in which one visible character stands for each byte.
std::string to_byte_symbols(std::string_view bytes);

// The inverse. A token with a character outside the alphabet stands for itself.
std::string from_byte_symbols(std::string_view token);

// SentencePiece's spelling of a space.
constexpr const char* kSpaceMarker = "\u2581";

// SentencePiece's spelling of a byte, such as "<0x0A>".
std::string byte_piece(char byte);
std::optional<char> byte_of_piece(std::string_view piece);

}  // namespace partita
