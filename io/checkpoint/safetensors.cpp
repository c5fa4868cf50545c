#include "io/checkpoint/safetensors.h"

#include <algorithm>

#include "core/error.h"
#include "core/tensor.h"
#include "io/settings.h"

namespace partita {
namespace {

constexpr uint64_t kLargestHeader = 100'000'000;  // the format's own limit

const char* stored_name(DType dtype) {
  if (dtype == DType::f32) return "F32";
  return dtype == DType::bf16 ? "BF16" : "F16";
}

std::optional<DType> dtype_named(const std::string& name) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    if (name == stored_name(dtype)) return dtype;
  }
  return std::nullopt;
}

SafetensorsFile::Entry parse_entry(const Settings& fields, int64_t data_start, int64_t file_size) {
  SafetensorsFile::Entry entry{.dtype_name = fields.require<std::string>("dtype")};
  entry.dtype = dtype_named(entry.dtype_name);
  entry.shape = fields.integers("shape", 0, Settings::kLargest).value_or(std::vector<int64_t>());
  const auto range = fields.integers("data_offsets", 0, Settings::kLargest).value_or(std::vector<int64_t>());
  if (range.size() != 2 || range[0] > range[1]) fields.refuse("data_offsets", "it must be a start and an end");
  if (range[1] > file_size - data_start) {
    throw InputError("{} lies past the end of the file, which is incomplete; download it again", fields.origin());
  }
  if (entry.dtype) {
    int64_t bytes = size_of(*entry.dtype);
    bool overflows = false;
    for (const int64_t extent : entry.shape) overflows |= __builtin_mul_overflow(bytes, extent, &bytes);
    if (overflows || bytes != range[1] - range[0]) {
      fields.refuse("shape", fmt::format("its data has {} bytes", range[1] - range[0]));
    }
  }
  entry.offset = data_start + range[0];
  entry.bytes = range[1] - range[0];
  return entry;
}

void require_apart(const std::map<std::string, SafetensorsFile::Entry>& entries, const std::filesystem::path& path) {
  std::vector<const std::pair<const std::string, SafetensorsFile::Entry>*> in_order;
  for (const auto& entry : entries) {
    if (entry.second.bytes > 0) in_order.push_back(&entry);
  }
  std::ranges::sort(in_order, {}, [](const auto* entry) { return entry->second.offset; });
  for (size_t i = 1; i < in_order.size(); ++i) {
    const auto& [name, earlier] = *in_order[i - 1];
    if (earlier.offset + earlier.bytes <= in_order[i]->second.offset) continue;
    throw InputError("{} is damaged: the tensors {} and {} overlap", path.string(), quote(name),
                     quote(in_order[i]->first));
  }
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : file_(path) {
  std::error_code failure;
  const uint64_t size = std::filesystem::file_size(path, failure);
  if (failure) throw InputError("cannot read {}: {}", path.string(), failure.message());
  uint64_t length = 0;
  if (size >= sizeof(length)) read(0, &length, sizeof(length));
  if (length == 0 || length > kLargestHeader) {
    throw InputError("{} is not a safetensors file, or is incomplete; download it again", path.string());
  }
  if (length + sizeof(length) > size) {
    throw InputError("{} ends inside its header, so it is incomplete; download it again", path.string());
  }
  std::string text(length, '\0');
  read(sizeof(length), text.data(), static_cast<int64_t>(length));
  const Settings header(parse_json(text, "the header of " + path.string(), {.refuses_repeated_keys = true}),
                        path.string());
  for (const auto& item : header.values().items()) {
    if (item.key() == "__metadata__") continue;
    entries_[item.key()] = parse_entry(Settings(item.value(), fmt::format("{}: {}", path.string(), quote(item.key()))),
                                       static_cast<int64_t>(sizeof(length) + length), static_cast<int64_t>(size));
  }
  require_apart(entries_, path);
}

std::string safetensors_header(const std::vector<std::pair<std::string, std::vector<int64_t>>>& shapes, DType dtype) {
  Json header{{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const auto& [name, shape] : shapes) {
    int64_t bytes = size_of(dtype);
    for (const int64_t extent : shape) bytes *= extent;
    header[name] = {{"dtype", stored_name(dtype)}, {"shape", shape}, {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), sizeof(uint64_t)), ' ');  // aligns the data
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

}  // namespace partita
