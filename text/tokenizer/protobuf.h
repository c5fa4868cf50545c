#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace partita {

// One field of a Protocol Buffers message. The member that its wire type does not use stays empty.
struct ProtobufField {
  uint64_t number = 0;
  uint64_t varint = 0;
  std::string_view bytes;  // a string, a nested message or a fixed-size number
};

// The fields in the order written, viewing `message`; nothing if it is cut short or is not a message.
std::optional<std::vector<ProtobufField>> read_protobuf(std::string_view message);

}  // namespace partita
