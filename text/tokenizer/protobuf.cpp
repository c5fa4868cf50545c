#include "text/tokenizer/protobuf.h"

namespace partita {
namespace {

enum WireType { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

bool take_varint(std::string_view& rest, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

bool take_bytes(std::string_view& rest, uint64_t size, std::string_view& bytes) {
  bytes = rest.substr(0, size);
  rest.remove_prefix(bytes.size());
  return bytes.size() == size;
}

bool take_field(std::string_view& rest, ProtobufField& field) {
  uint64_t tag = 0;
  uint64_t size = 0;
  if (!take_varint(rest, tag)) return false;
  field.number = tag >> 3;
  switch (tag & 7) {
    case kVarint:
      return take_varint(rest, field.varint);
    case kFixed64:
      return take_bytes(rest, 8, field.bytes);
    case kLengthDelimited:
      return take_varint(rest, size) && take_bytes(rest, size, field.bytes);
    case kFixed32:
      return take_bytes(rest, 4, field.bytes);
    default:
      return false;
  }
}

}  // namespace

std::optional<std::vector<ProtobufField>> read_protobuf(std::string_view message) {
  std::vector<ProtobufField> fields;
  while (!message.empty()) {
    if (!take_field(message, fields.emplace_back())) return std::nullopt;
  }
  return fields;
}

}  // namespace partita
