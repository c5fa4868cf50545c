#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "core/logit_ops.h"
#include "core/tensor.h"
#include "core/weight_ops.h"

namespace partita {

using ParameterId = int32_t;
using UnitId = int32_t;

// Consecutive rows of one checkpoint tensor. Rows past its end, by which a vocabulary has grown, are its mean row.
struct Piece {
  std::string name;
  std::vector<int64_t> stored_shape;
  int64_t first_row = 0;
  int64_t rows = 0;
  bool transposed = false;  // the rows are the tensor's columns, or those of each matrix in a stack

  int64_t stored_size() const {
    return std::accumulate(stored_shape.begin(), stored_shape.end(), int64_t{1}, std::multiplies<>());
  }
};

// A matrix made of its pieces, one above the other. A vector is one column.
struct Parameter {
  std::vector<Piece> pieces;
  int64_t rows = 0;
  int64_t cols = 0;
  std::optional<UnitId> unit;  // without one, it is small and every rank keeps it whole
  bool trains = true;          // false for what torch calls a buffer, and for what is frozen
  bool is_frozen = false;      // of an adapter's base: it has no gradient and no state, and no checkpoint holds it
  bool is_low_rank = false;    // one of LoRA's matrices, of which every rank keeps the weights whole
  bool decays = true;          // false for biases and norms, which transformers spares weight decay
  std::string stack;           // its name, if it is a stack of experts' matrices

  int64_t size() const { return rows * cols; }
};

// A unit is the set of matrices that are gathered together.
struct ParameterTable {
  std::vector<Parameter> parameters;
  std::vector<std::string> unit_names;
  std::vector<std::string> carried;  // how the names begin of other tensors that the model's files may hold

  bool carries(const std::string& tensor) const {
    return std::ranges::any_of(carried, [&](const std::string& start) { return tensor.starts_with(start); });
  }

  int64_t trainable_size() const {
    int64_t size = 0;
    for (const Parameter& parameter : parameters) size += parameter.trains ? parameter.size() : 0;
    return size;
  }
  // What a checkpoint holds. The ids are not this table's.
  ParameterTable without_frozen() const {
    ParameterTable rest = *this;
    std::erase_if(rest.parameters, [](const Parameter& parameter) { return parameter.is_frozen; });
    return rest;
  }
};

// Where weights come from: a checkpoint, or a generator.
class WeightReader {
 public:
  virtual ~WeightReader() = default;
  // Fills `host`, which is dense, with rows of the piece's tensor from `first_row` on, in `host`'s type.
  virtual void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const = 0;
  // False for a model that is only planned. Nothing is then read.
  virtual bool has_values() const { return true; }
  // Whether several threads may read at once.
  virtual bool reads_concurrently() const { return false; }
};

// The matrices `first` to `last`, one above the other.
struct Matrices {
  Matrices(ParameterId only) : first(only), last(only) {}
  Matrices(ParameterId first, ParameterId last) : first(first), last(last) {}

  ParameterId first;
  ParameterId last;
};

// What a model sees of its weights. It asks for operations, and never learns where a matrix lies.
class ParameterSource {
 public:
  virtual ~ParameterSource() = default;
  // A parameter that belongs to no unit, or one of LoRA's matrices with rows of padding.
  virtual Tensor replicated(ParameterId id) const = 0;
  // Whether one operation of this pass can use them all. It does so under the last one's lease, after the others'.
  virtual bool can_join(Matrices /*matrices*/) const { return false; }

 private:
  friend class Lease;
  virtual void acquire(UnitId unit) = 0;
  virtual void release() noexcept = 0;  // book-keeping only: it starts no collective
  virtual void linear(Matrices weight, const LinearOp& op) = 0;
  virtual void linear_backward(ParameterId weight, const LinearBackwardOp& op) = 0;
  virtual void expert_linear(ParameterId stack, const ExpertLinearOp& op) = 0;
  virtual void lm_head(ParameterId weight, const LmHeadOp& op) = 0;
  virtual void embed(Matrices table, const EmbedOp& op) = 0;
};

// The right to use one unit's matrices. One lease is held at a time.
class Lease {
 public:
  Lease(ParameterSource& source, UnitId unit) : source_(source) { source_.acquire(unit); }
  ~Lease() { source_.release(); }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;

  void linear(Matrices weight, const LinearOp& op) const { source_.linear(weight, op); }
  void linear_backward(ParameterId weight, const LinearBackwardOp& op) const { source_.linear_backward(weight, op); }
  void expert_linear(ParameterId stack, const ExpertLinearOp& op) const { source_.expert_linear(stack, op); }
  void lm_head(ParameterId weight, const LmHeadOp& op) const { source_.lm_head(weight, op); }
  void embed(Matrices table, const EmbedOp& op) const { source_.embed(table, op); }

 private:
  ParameterSource& source_;
};

}  // namespace partita
