#pragma once

#include <optional>
#include <string>
#include <vector>

#include "model/pass.h"
#include "model/spec.h"
#include "model/table_builder.h"

// The modules that layers are made of.
namespace partita {

// Where a layer declares its weights.
struct Scope {
  TableBuilder& table;
  UnitId unit;
  std::string prefix;
};

// Numbers a stack's dropouts in the order that forward meets them. Keys are bound later.
class DropoutSites {
 public:
  explicit DropoutSites(const DropoutRates& rates) : rates_(rates) {}
  Dropout add(float DropoutRates::*kind) { return rates_.*kind > 0 ? Dropout{rates_.*kind, count_++} : Dropout(); }
  bool joins_branches() const { return rates_.joins_branches; }

 private:
  DropoutRates rates_;
  uint32_t count_ = 0;
};

class Linear {
 public:
  // Outputs `first` to `first + count` of a module that has `outputs`.
  struct Part {
    LinearSpec module;
    int64_t outputs;
    int64_t first = 0;
    int64_t count = outputs;
  };

  // The parts, one above the other: one product then serves them all.
  Linear(const Scope& scope, const std::vector<Part>& parts, int64_t inputs);

  // Fills in the operation's bias and scratch.
  void apply(const Pass& pass, const Lease& lease, LinearOp op) const;
  // `input` is the T matrix that the product read.
  void backward(const Pass& pass, const Lease& lease, const Tensor& input, const LinearBackwardOp& op) const {
    backward_to_input(lease, op);
    backward_to_weights(pass, input, op.output_gradient);
  }
  void backward_to_input(const Lease& lease, const LinearBackwardOp& op) const { lease.linear_backward(weight_, op); }
  void backward_to_weights(const Pass& pass, const Tensor& input, const Tensor& output_gradient) const;

 private:
  ParameterId weight_;
  std::optional<ParameterId> bias_;
};

// A linear module outside the blocks, and so a unit of its own.
class Projection {
 public:
  Projection(TableBuilder& table, const LinearSpec& spec, int64_t outputs, int64_t inputs)
      : unit_(table.add_unit(spec.name)), linear_({table, unit_, ""}, {{spec, outputs}}, inputs) {}

  void apply(const Pass& pass, const LinearOp& op) const { linear_.apply(pass, Lease(pass.parameters, unit_), op); }
  // Both gradients are fp32, and they may overlap.
  void backward(const Pass& pass, const Tensor& input, const Tensor& output_gradient,
                const Tensor& input_gradient) const;

 private:
  UnitId unit_;
  Linear linear_;
};

// Without a spec, it only changes the type.
class NormLayer {
 public:
  NormLayer(TableBuilder& table, const std::string& prefix, const std::optional<NormSpec>& spec, int64_t width,
            float scale = 1);

  Norm bind(const Pass& pass) const { return {kind_, pass.vector(weight_), pass.vector(bias_), epsilon_, scale_}; }
  // Fills in the operation's norm, and the gradients of the norm's vectors.
  void backward(const Pass& pass, NormBackwardOp op) const;
  Tensor weight_gradient(const Pass& pass) const { return pass.vector_gradient(weight_); }
  bool exists() const { return kind_ != NormKind::none; }

 private:
  NormKind kind_ = NormKind::none;
  float epsilon_ = 0;
  float scale_;
  std::optional<ParameterId> weight_;
  std::optional<ParameterId> bias_;
};

}  // namespace partita
