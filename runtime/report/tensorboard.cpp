#include "runtime/report/tensorboard.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>

#include "core/error.h"
#include "core/host_limits.h"
#include "io/process.h"

namespace partita {
namespace {

template <typename T>
std::string bytes_of(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// CRC-32C, masked as TFRecord files hold it.
std::string masked_checksum(std::string_view bytes) {
  uint32_t sum = ~0U;
  for (const unsigned char byte : bytes) {
    sum ^= byte;
    for (int bit = 0; bit < 8; ++bit) sum = (sum >> 1) ^ ((sum & 1) * 0x82F63B78U);
  }
  return bytes_of(std::rotr(~sum, 15) + 0xA282EAD8U);
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

enum class Wire : uint8_t { varint = 0, fixed64 = 1, sized = 2, fixed32 = 5 };

// One field of a protocol buffer.
std::string field(int number, Wire wire, const std::string& bytes) {
  return varint(number * 8 + static_cast<int>(wire)) + (wire == Wire::sized ? varint(bytes.size()) : "") + bytes;
}

std::string tag_of(const std::string& key) {
  return key.starts_with("eval_") || key.starts_with("test_") ? key.substr(0, 4) + "/" + key.substr(5) : "train/" + key;
}

}  // namespace

std::filesystem::path default_logging_dir(const std::filesystem::path& output_dir) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  return output_dir / "runs" / fmt::format("{:%b%d_%H-%M-%S}_{}", *localtime_r(&now, &local), host_name());
}

TensorBoardLog::TensorBoardLog(const std::filesystem::path& folder) {
  static std::atomic<int> files{0};
  std::filesystem::create_directories(folder);
  path_ = folder / fmt::format("events.out.tfevents.{}.{}.{}.{}", std::time(nullptr), host_name(), getpid(), files++);
  file_.open(path_, std::ios::binary);
  if (!file_) throw InputError("cannot write {}: {}; choose another logging_dir", path_.string(), std::strerror(errno));
  write_event(field(3, Wire::sized, "brain.Event:2"));
}

// Event {step = 2, summary = 5}, Summary {value = 1}, and Value {tag = 1, simple_value = 2}.
void TensorBoardLog::add(const Json& line) {
  std::string values;
  for (const auto& item : line.items()) {
    if (item.key() == "step" || !item.value().is_number()) continue;
    const std::string number = bytes_of(item.value().get<float>());
    values += field(1, Wire::sized, field(1, Wire::sized, tag_of(item.key())) + field(2, Wire::fixed32, number));
  }
  write_event(field(2, Wire::varint, varint(line.at("step").get<uint64_t>())) + field(5, Wire::sized, values));
}

void TensorBoardLog::write_event(const std::string& fields) {
  const double now = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  const std::string event = field(1, Wire::fixed64, bytes_of(now)) + fields;
  const std::string length = bytes_of(uint64_t{event.size()});
  file_ << length << masked_checksum(length) << event << masked_checksum(event) << std::flush;
  if (!file_) throw Error("cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace partita
