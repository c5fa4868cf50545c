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
#include "io/protobuf.h"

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

// Field numbers in TensorFlow's event.proto and summary.proto.
enum EventField { kWallTime = 1, kEventStep = 2, kFileVersion = 3, kEventSummary = 5 };
enum SummaryField { kSummaryValue = 1 };
enum ValueField { kValueTag = 1, kSimpleValue = 2 };

ProtobufWriter new_event() {
  const double now = std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  return ProtobufWriter().add_double(kWallTime, now);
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
  write_event(new_event().add_bytes(kFileVersion, "brain.Event:2").message());
}

void TensorBoardLog::add(const Json& line) {
  ProtobufWriter summary;
  for (const auto& item : line.items()) {
    if (item.key() == "step" || !item.value().is_number()) continue;
    ProtobufWriter scalar;
    scalar.add_bytes(kValueTag, tag_of(item.key())).add_float(kSimpleValue, item.value().get<float>());
    summary.add_bytes(kSummaryValue, scalar.message());
  }
  const auto step = line.at("step").get<uint64_t>();
  write_event(new_event().add_varint(kEventStep, step).add_bytes(kEventSummary, summary.message()).message());
}

void TensorBoardLog::write_event(const std::string& event) {
  const std::string length = bytes_of(uint64_t{event.size()});
  file_ << length << masked_checksum(length) << event << masked_checksum(event) << std::flush;
  if (!file_) throw Error("cannot write {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace partita
