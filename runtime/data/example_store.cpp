#include "runtime/data/example_store.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/tensor.h"

namespace partita {
namespace {

// A number takes seven bits a byte, with its sign in the lowest.
struct RecordWriter {
  static constexpr bool kReads = false;

  void number(int64_t value) {
    auto bits = static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63);
    for (; bits >= 0x80; bits >>= 7) bytes += static_cast<char>(bits | 0x80);
    bytes += static_cast<char>(bits);
  }
  int64_t exchange(int64_t value) {
    number(value);
    return value;
  }
  void raw(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }

  std::string bytes;
};

struct RecordReader {
  static constexpr bool kReads = true;

  template <typename Number>
  void number(Number& value) {
    uint64_t bits = 0;
    for (int shift = 0; shift == 0 || (next[-1] & 0x80) != 0; shift += 7) bits |= uint64_t{*next++ & 0x7FU} << shift;
    value = static_cast<Number>(bits >> 1 ^ -(bits & 1));
  }
  int64_t exchange(int64_t value) {
    number(value);
    return value;
  }
  void raw(void* data, size_t size) {
    std::copy_n(next, size, static_cast<char*>(data));
    next += size;
  }

  const char* next;
};

// One walk serves both directions. `Row` is an Example, which is const for a writer.
template <typename Stream, typename Row>
void walk_record(Stream& stream, Row& example, std::string& note) {
  const auto sized = [&](auto& values) -> auto& {
    const int64_t size = stream.exchange(std::ssize(values));
    if constexpr (Stream::kReads) values.resize(size);
    return values;
  };
  const auto block = [&](auto& values) {
    sized(values);
    stream.raw(values.data(), std::span(values).size_bytes());
  };
  const auto is_there = [&](auto& value) {
    const bool has_value = stream.exchange(value.has_value()) != 0;
    if constexpr (Stream::kReads) {
      if (has_value) value.emplace();
    }
    return has_value;
  };
  for (auto* ids : {&example.source, &example.inputs, &example.all_inputs}) {
    for (auto& id : sized(*ids)) stream.number(id);
  }
  // Most labels are ignored, or repeat the input beside them or the next. Those take one byte, as -1, -2 and -3.
  sized(example.labels);
  for (size_t i = 0; i < example.labels.size(); ++i) {
    const auto input = [&](size_t place) {
      return place < example.inputs.size() ? example.inputs[place] : kIgnoredLabel;
    };
    const std::array usual{kIgnoredLabel, input(i), input(i + 1)};
    const int64_t place = std::ranges::find(usual, example.labels[i]) - usual.begin();
    const int64_t code = stream.exchange(place < 3 ? -1 - place : example.labels[i]);
    if constexpr (Stream::kReads) example.labels[i] = code < 0 ? usual.at(-1 - code) : static_cast<int32_t>(code);
  }
  std::apply(
      [&](auto&... numbers) { (stream.number(numbers), ...); },
      std::tie(example.first_label, example.last_word_start, example.last_word_end, example.min_new_tokens,
               example.max_new_tokens, example.random_stream, example.length, example.is_sampled, example.joins_pack));
  if (is_there(example.source_index)) stream.number(example.source_index.value());
  if (is_there(example.input)) block(example.input.value());
  for (auto& reference : sized(example.references)) block(reference);
  block(example.token_weights);
  block(note);
}

ExampleShape shape_of(const Example& example) {
  const bool has_labels = std::ranges::any_of(example.labels, [](int32_t label) { return label != kIgnoredLabel; });
  return {static_cast<int32_t>(example.source.size()), static_cast<int32_t>(example.inputs.size()),
          static_cast<int32_t>(example.max_new_tokens), has_labels, example.joins_pack};
}

template <typename Values>
std::string_view bytes_in(const Values& values) {
  return {reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()};
}

}  // namespace

std::vector<ExampleShape> shapes_of(const std::vector<Example>& examples) {
  std::vector<ExampleShape> shapes(examples.size());
  std::ranges::transform(examples, shapes.begin(), shape_of);
  return shapes;
}

ExampleRecord ExampleRecord::of(const Example& example, std::string note) {
  RecordWriter writer;
  walk_record(writer, example, note);
  return {shape_of(example), std::move(writer.bytes)};
}

ExampleStore::ExampleStore(std::string_view bytes, std::shared_ptr<const void> owner)
    : bytes_(bytes), owner_(std::move(owner)) {
  const auto* count = reinterpret_cast<const int64_t*>(bytes.data() + bytes.size()) - 1;
  shapes_ = {reinterpret_cast<const ExampleShape*>(count) - *count, static_cast<size_t>(*count)};
  starts_ = {reinterpret_cast<const int64_t*>(shapes_.data()) - *count, shapes_.size()};
}

Example ExampleStore::at(int64_t index, std::string* note) const {
  RecordReader reader{bytes_.data() + starts_[index]};
  Example example;
  std::string unwanted;
  walk_record(reader, example, note != nullptr ? *note : unwanted);
  return example;
}

ExampleWriter::ExampleWriter(std::optional<std::filesystem::path> path) : path_(std::move(path)) {
  if (path_) file_.emplace(*path_);
}

ExampleWriter::~ExampleWriter() {
  std::error_code ignored;
  if (path_) std::filesystem::remove(*path_, ignored);
}

void ExampleWriter::add(const ExampleRecord& record) {
  starts_.push_back(flushed_ + std::ssize(buffer_));
  shapes_.push_back(record.shape);
  append(record.bytes);
}

void ExampleWriter::append(std::string_view bytes) {
  constexpr size_t kMostBuffered = size_t{1} << 22;
  for (; !bytes.empty(); bytes.remove_prefix(std::min(bytes.size(), kMostBuffered))) {
    buffer_ += bytes.substr(0, kMostBuffered);
    if (file_ && buffer_.size() >= kMostBuffered) flush();
  }
}

void ExampleWriter::flush() {
  file_.value().write(flushed_, buffer_.data(), std::ssize(buffer_));
  flushed_ += std::ssize(buffer_);
  buffer_.clear();
}

ExampleStore ExampleWriter::finish() {
  buffer_.resize(round_up(flushed_ + std::ssize(buffer_), sizeof(int64_t)) - flushed_);
  const std::array count{std::ssize(shapes_)};
  append(bytes_in(std::exchange(starts_, std::vector<int64_t>())));
  append(bytes_in(std::exchange(shapes_, std::vector<ExampleShape>())));
  append(bytes_in(count));
  if (!path_) {
    const auto held = std::make_shared<const std::string>(std::move(buffer_));
    return {*held, held};
  }
  flush();
  const MappedFile mapped(*path_);
  return {mapped.bytes, mapped.mapping};
}

}  // namespace partita
