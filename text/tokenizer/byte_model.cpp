#include "text/tokenizer/byte_model.h"

#include <algorithm>

#include "text/tokenizer/byte_symbols.h"
#include "text/unicode.h"

namespace partita {

ByteModel::ByteModel(std::vector<std::string> specials)
    : pieces_(std::move(specials)), first_byte_(static_cast<int32_t>(pieces_.size())) {
  for (int byte = 0; byte <= UINT8_MAX; ++byte) pieces_.push_back(byte_piece(static_cast<char>(byte)));
}

void ByteModel::encode(std::string_view text, std::vector<int32_t>& ids) const {
  for (const char byte : text) ids.push_back(first_byte_ + static_cast<uint8_t>(byte));
}

std::optional<int32_t> ByteModel::find(std::string_view piece) const {
  const auto found = std::ranges::find(pieces_, piece);
  return found == pieces_.end() ? std::nullopt : std::optional<int32_t>(found - pieces_.begin());
}

std::string ByteModel::join(const std::vector<std::string>& tokens) const {
  std::string bytes;
  for (const std::string& token : tokens) bytes += bytes_of(token);
  return replace_invalid_bytes(bytes, "");
}

std::string ByteModel::bytes_of(const std::string& token) const {
  const std::optional<char> byte = byte_of_piece(token);
  return byte ? std::string(1, *byte) : token;
}

}  // namespace partita
