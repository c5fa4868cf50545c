#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>

#include "core/error.h"

// Serialization for World::all_gather, between processes that run the same build. A value may be plain data, a string,
// a vector, a pair, a tuple, a variant of two types, a Json, or a struct for which `fields(value)` ties the members.
namespace partita {
namespace packing {

template <typename T>
concept IsJson = requires(const T& value) {
  T::to_cbor(value);
};
template <typename T>
concept HasFields = requires(T& value) {
  fields(value);
};
template <typename T>
concept IsSequence = requires(T& value) {
  value.resize(0);
};
template <typename T>
concept IsVariant = requires(T& value) {
  value.valueless_by_exception();
};

struct Writer {
  static constexpr bool kReads = false;
  void transfer(const void* data, size_t size) { bytes.append(static_cast<const char*>(data), size); }
  std::string bytes;
};

struct Reader {
  static constexpr bool kReads = true;
  void require(size_t size) const {
    if (size > bytes.size()) throw Error("another rank sent a value of another kind; the ranks are out of step");
  }
  void transfer(void* data, size_t size) {
    require(size);
    bytes.remove_prefix(bytes.copy(static_cast<char*>(data), size));
  }
  std::string_view bytes;
};

// One walk serves both directions, so they cannot disagree. A Writer leaves `value` as it is.
template <typename Stream, typename T>
void walk(Stream& stream, T& value) {
  if constexpr (IsJson<T>) {
    // CBOR, since JSON text has no infinity.
    auto cbor = T::to_cbor(value);
    walk(stream, cbor);
    if constexpr (Stream::kReads) value = T::from_cbor(cbor);
  } else if constexpr (HasFields<T>) {
    std::apply([&](auto&... members) { (walk(stream, members), ...); }, fields(value));
  } else if constexpr (std::is_trivially_copyable_v<T>) {
    stream.transfer(&value, sizeof(value));
  } else if constexpr (IsSequence<T>) {
    size_t size = value.size();
    walk(stream, size);
    if constexpr (Stream::kReads) {
      stream.require(size);
      value.resize(size);
    }
    if constexpr (std::is_trivially_copyable_v<typename T::value_type>) {
      stream.transfer(value.data(), size * sizeof(typename T::value_type));
    } else {
      for (auto& item : value) walk(stream, item);
    }
  } else if constexpr (IsVariant<T>) {
    static_assert(std::variant_size_v<T> == 2);
    bool is_second = value.index() == 1;
    walk(stream, is_second);
    if (Stream::kReads && is_second) value.template emplace<1>();
    std::visit([&](auto& held) { walk(stream, held); }, value);
  } else {
    std::apply([&](auto&... members) { (walk(stream, members), ...); }, value);
  }
}

}  // namespace packing

// A value as bytes, which unpack<T> reads. A string is its own bytes.
template <typename T>
std::string pack(T value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return value;
  } else {
    packing::Writer writer;
    packing::walk(writer, value);
    return std::move(writer.bytes);
  }
}

template <typename T>
T unpack(std::string bytes) {
  if constexpr (std::is_same_v<T, std::string>) {
    return bytes;
  } else {
    packing::Reader reader{bytes};
    T value = T();
    packing::walk(reader, value);
    return value;
  }
}

}  // namespace partita
