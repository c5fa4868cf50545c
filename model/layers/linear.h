#pragma once

#include <optional>
#include <vector>

#include "model/layers/lora.h"

namespace partita {

// One or more of a checkpoint's linear modules, stacked into one matrix so that one matmul serves them all.
class Linear {
 public:
  Linear(const WeightScope& scope, const std::vector<LinearPart>& parts, int64_t inputs);

  // Fills in the operation's bias, low-rank terms and scratch. `lease` is of the scope's unit.
  void forward(const Pass& pass, const Lease& lease, LinearOp op) const;
  // `input` is the T matrix that forward multiplied.
  void backward(const Pass& pass, const Lease& lease, const Tensor& input, const LinearBackwardOp& op) const {
    backward_to_input(pass, lease, op);
    backward_to_weights(pass, input, op.output_gradient);
  }
  // The same in two steps, between which no other layer's backward may run.
  void backward_to_input(const Pass& pass, const Lease& lease, LinearBackwardOp op) const;
  void backward_to_weights(const Pass& pass, const Tensor& input, const Tensor& output_gradient) const;

 private:
  ParameterId weight_;
  std::optional<ParameterId> bias_;
  std::optional<Lora> lora_;
};

// A linear module outside the blocks, and so a unit of its own, which it leases itself.
class Projection {
 public:
  Projection(TableBuilder& table, BufferNeeds& buffers, RowKind rows, const LinearSpec& spec, int64_t outputs,
             int64_t inputs)
      : unit_(table.add_unit(spec.name)), linear_({table, buffers, unit_, "", rows}, {{spec, outputs}}, inputs) {}

  void forward(const Pass& pass, const LinearOp& op) const { linear_.forward(pass, Lease(pass.parameters, unit_), op); }
  // Both gradients are fp32, and they may overlap.
  void backward(const Pass& pass, const Tensor& input, const Tensor& output_gradient,
                const Tensor& input_gradient) const;

 private:
  UnitId unit_;
  Linear linear_;
};

}  // namespace partita
