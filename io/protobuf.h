#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

// The wire format of Protocol Buffers, without schemas. SentencePiece models and TensorBoard events use it.

// One field of a message. The member that its wire type does not use stays empty.
struct ProtobufField {
  uint64_t number = 0;
  uint64_t varint = 0;
  std::string_view bytes;  // a string, a nested message or a fixed-size number

  // Nothing, if the field does not hold four bytes.
  std::optional<float> as_float() const;
};

// The fields in the order written, viewing `message`; nothing if it is cut short or is not a message.
std::optional<std::vector<ProtobufField>> read_protobuf(std::string_view message);

// Builds a message from fields, in the order added. `number` is the field's number in the schema.
class ProtobufWriter {
 public:
  ProtobufWriter& add_varint(uint64_t number, uint64_t value);
  ProtobufWriter& add_float(uint64_t number, float value);
  ProtobufWriter& add_double(uint64_t number, double value);
  // A string, or a nested message.
  ProtobufWriter& add_bytes(uint64_t number, std::string_view bytes);

  const std::string& message() const { return message_; }

 private:
  std::string message_;
};

}  // namespace partita
