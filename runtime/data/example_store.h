#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

#include "io/files.h"
#include "runtime/data/example.h"

// Examples in a compact form, in memory or in a mapped file, so that a large data set takes little of a rank's memory.
namespace partita {

// What ordering and sizing need of an example.
struct ExampleShape {
  int32_t source = 0;  // tokens, like the next two
  int32_t inputs = 0;
  int32_t max_new_tokens = 0;
  int16_t has_labels = 0;  // that count
  int16_t joins_pack = 0;
};
using Shapes = std::span<const ExampleShape>;

std::vector<ExampleShape> shapes_of(const std::vector<Example>& examples);

struct ExampleRecord {
  // A store keeps the `note` beside the example.
  static ExampleRecord of(const Example& example, std::string note = "");

  ExampleShape shape;
  std::string bytes;
};
inline auto fields(ExampleRecord& record) { return std::tie(record.shape, record.bytes); }

// It never changes, and its copies share their bytes.
class ExampleStore {
 public:
  ExampleStore() = default;
  // `bytes` are another store's, at an aligned address, and last as long as `owner`.
  ExampleStore(std::string_view bytes, std::shared_ptr<const void> owner);

  int64_t size() const { return std::ssize(shapes_); }
  bool empty() const { return shapes_.empty(); }
  Shapes shapes() const { return shapes_; }
  Example at(int64_t index, std::string* note = nullptr) const;
  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;  // the records, then where each starts, their shapes and their number
  std::shared_ptr<const void> owner_;
  std::span<const int64_t> starts_;
  Shapes shapes_;
};

// Makes a store. A file that cannot be written is an Error.
class ExampleWriter {
 public:
  // In memory, or in a file at `path`, which is gone again when the writer is.
  explicit ExampleWriter(std::optional<std::filesystem::path> path = {});
  ~ExampleWriter();
  ExampleWriter(const ExampleWriter&) = delete;
  ExampleWriter& operator=(const ExampleWriter&) = delete;

  void add(const ExampleRecord& record);
  void add(const Example& example) { add(ExampleRecord::of(example)); }
  ExampleStore finish();

 private:
  void append(std::string_view bytes);
  void flush();

  std::optional<std::filesystem::path> path_;
  std::optional<OutputFile> file_;
  int64_t flushed_ = 0;
  std::string buffer_;
  std::vector<int64_t> starts_;
  std::vector<ExampleShape> shapes_;
};

}  // namespace partita
