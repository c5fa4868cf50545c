#include "io/protobuf.h"

#include <gtest/gtest.h>

namespace partita {
namespace {

using namespace std::string_literals;

// The expected bytes are the examples of protobuf.dev's guide to the encoding, and IEEE 754 in little-endian order.
TEST(Protobuf, WritesTheWireFormat) {
  EXPECT_EQ(ProtobufWriter().add_varint(1, 150).message(), "\x08\x96\x01");
  EXPECT_EQ(ProtobufWriter().add_bytes(2, "testing").message(), "\x12\x07testing");
  EXPECT_EQ(ProtobufWriter().add_bytes(3, "\x08\x96\x01").message(), "\x1a\x03\x08\x96\x01");
  EXPECT_EQ(ProtobufWriter().add_float(2, -2).message(), "\x15\0\0\0\xC0"s);
  EXPECT_EQ(ProtobufWriter().add_double(1, 1).message(), "\x09\0\0\0\0\0\0\xF0\x3F"s);
}

TEST(Protobuf, ReadsWhatItWrites) {
  const std::string text(300, 'x');
  ProtobufWriter writer;
  writer.add_varint(35, UINT64_MAX).add_bytes(1, text).add_float(2, 0.25F).add_double(1, 3).add_varint(4, 0);
  const std::vector<ProtobufField> fields = read_protobuf(writer.message()).value();
  ASSERT_EQ(fields.size(), 5);
  EXPECT_EQ(fields[0].number, 35);
  EXPECT_EQ(fields[0].varint, UINT64_MAX);
  EXPECT_EQ(fields[1].bytes, text);
  EXPECT_EQ(fields[2].as_float(), 0.25F);
  EXPECT_EQ(fields[3].as_float(), std::nullopt);
  EXPECT_EQ(fields[4].number, 4);
}

TEST(Protobuf, RefusesAFieldThatIsCutShort) {
  for (const ProtobufWriter& writer : {ProtobufWriter().add_varint(35, 150), ProtobufWriter().add_bytes(1, "text"),
                                       ProtobufWriter().add_float(1, 1), ProtobufWriter().add_double(1, 1)}) {
    const std::string_view message = writer.message();
    for (size_t size = 1; size < message.size(); ++size) EXPECT_FALSE(read_protobuf(message.substr(0, size))) << size;
  }
}

TEST(Protobuf, RefusesWhatIsNoMessage) {
  EXPECT_FALSE(read_protobuf("\x0b\x0c")) << "a group";
  EXPECT_FALSE(read_protobuf("\x08" + std::string(10, '\xFF') + "\x01")) << "a varint of eleven bytes";
}

}  // namespace
}  // namespace partita
