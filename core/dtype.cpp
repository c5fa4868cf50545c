#include "core/dtype.h"

#include "core/bytes.h"
#include "core/error.h"

namespace partita {
namespace {

template <typename Source, typename Widen>
void convert_from(const Source* source, Widen widen, void* target, DType to, int64_t count) {
  if (to == DType::f32) {
    auto* wide = static_cast<float*>(target);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) wide[i] = widen(source[i]);
  } else if (to == DType::f16) {
    auto* narrow = static_cast<uint16_t*>(target);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) narrow[i] = to_f16(widen(source[i]));
  } else {
    auto* narrow = static_cast<uint16_t*>(target);
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) narrow[i] = to_bf16(widen(source[i]));
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return "fp32";
    case DType::bf16:
      return "bf16";
    case DType::f16:
      return "fp16";
    case DType::i32:
      break;
  }
  return "int32";
}

void convert(const void* source, DType from, void* target, DType to, int64_t count) {
  const auto* halves = static_cast<const uint16_t*>(source);
  if (from == to) {
    copy_bytes(target, source, count * size_of(to));
  } else if (from == DType::i32 || to == DType::i32) {
    throw Error("cannot convert {} to {}", name_of(from), name_of(to));
  } else if (from == DType::f32) {
    const auto identity = [](float value) { return value; };
    convert_from(static_cast<const float*>(source), identity, target, to, count);
  } else if (from == DType::bf16) {
    const auto widen = [](uint16_t bits) { return from_bf16(bits); };
    convert_from(halves, widen, target, to, count);
  } else {
    const auto widen = [](uint16_t bits) { return from_f16(bits); };
    convert_from(halves, widen, target, to, count);
  }
}

}  // namespace partita
