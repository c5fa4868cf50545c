#pragma once

#include <string>

#include "core/arena.h"
#include "model/buffer_needs.h"
#include "model/scratch.h"
#include "model/spec.h"
#include "model/table_builder.h"

// Where a layer declares what it needs: weights, buffers and dropouts when it is built, and room on a tape later.
namespace partita {

// The unit that a layer's matrices join, the start of their names, and the rows that they multiply.
struct WeightScope {
  TableBuilder& table;
  BufferNeeds& buffers;
  UnitId unit;
  std::string prefix;
  RowKind rows;
  bool is_chunked = false;  // they get at most kChunkTokens at a time in training

  WeightScope chunked() const { return {table, buffers, unit, prefix, rows, true}; }
};

// Outputs `first` to `first + count` of a linear module that has `outputs`.
struct LinearPart {
  LinearSpec module;
  int64_t outputs;
  int64_t first = 0;
  int64_t count = outputs;
};

// Numbers a stack's dropouts in the order that forward meets them. Each pass binds them to its tokens' keys.
class DropoutSites {
 public:
  explicit DropoutSites(const DropoutRates& rates) : rates_(rates) {}
  Dropout add(float DropoutRates::*kind) { return rates_.*kind > 0 ? Dropout{rates_.*kind, count_++} : Dropout(); }
  bool joins_branches() const { return rates_.joins_branches; }

 private:
  DropoutRates rates_;
  uint32_t count_ = 0;
};

// What the layers of one stack are built with.
struct StackScope {
  TableBuilder& table;
  BufferNeeds& buffers;
  DropoutSites dropouts;
  int64_t hidden;
  bool is_decoder;
  bool has_bias_table;

  RowKind rows() const { return is_decoder ? RowKind::targets : RowKind::sources; }
};

// Gives one stack's layers room for the activations that they save, and notes the most that their backward needs.
struct TapeScope {
  Arena& arena;
  DType dtype;
  int64_t sequences;
  int64_t tokens;
  int max_distance = 0;  // of the stack's position bias
  bool is_lean = false;  // what a layer computes in chunks is kept for one chunk only

  int64_t attention_scratch = 0;
  int64_t source_memory_width = 0;

  Tensor take(DType type, int64_t width) const { return arena.take(type, tokens, width); }
  // In bf16 if T is, and otherwise in fp32, since it can pass fp16's range.
  Tensor take_norm_input(int64_t width) const { return take(dtype == DType::bf16 ? dtype : DType::f32, width); }
};

}  // namespace partita
