#include "io/protobuf.h"

#include <bit>
#include <cstring>

namespace partita {
namespace {

static_assert(std::endian::native == std::endian::little, "fixed-size numbers are copied as they lie in memory");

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

void append_varint(std::string& bytes, uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
}

void append_tag(std::string& bytes, uint64_t number, WireType type) { append_varint(bytes, number << 3 | type); }

template <typename Number>
void append_fixed(std::string& bytes, Number value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

}  // namespace

std::optional<float> ProtobufField::as_float() const {
  float value = 0;
  if (bytes.size() != sizeof(value)) return std::nullopt;
  std::memcpy(&value, bytes.data(), sizeof(value));
  return value;
}

std::optional<std::vector<ProtobufField>> read_protobuf(std::string_view message) {
  std::vector<ProtobufField> fields;
  while (!message.empty()) {
    if (!take_field(message, fields.emplace_back())) return std::nullopt;
  }
  return fields;
}

ProtobufWriter& ProtobufWriter::add_varint(uint64_t number, uint64_t value) {
  append_tag(message_, number, kVarint);
  append_varint(message_, value);
  return *this;
}

ProtobufWriter& ProtobufWriter::add_float(uint64_t number, float value) {
  append_tag(message_, number, kFixed32);
  append_fixed(message_, value);
  return *this;
}

ProtobufWriter& ProtobufWriter::add_double(uint64_t number, double value) {
  append_tag(message_, number, kFixed64);
  append_fixed(message_, value);
  return *this;
}

ProtobufWriter& ProtobufWriter::add_bytes(uint64_t number, std::string_view bytes) {
  append_tag(message_, number, kLengthDelimited);
  append_varint(message_, bytes.size());
  message_ += bytes;
  return *this;
}

}  // namespace partita
