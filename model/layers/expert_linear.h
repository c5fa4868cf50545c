#pragma once

#include "model/layers/scope.h"
#include "model/pass.h"

namespace partita {

// One projection of every expert, stacked into one matrix, with its bias and its LoRA. The stack is leased whole
// whatever the tokens choose, so routing never changes a trace.
class ExpertLinear {
 public:
  enum class Kind { gate_up, down };

  ExpertLinear(const ExpertsSpec& spec, Kind kind, const WeightScope& scope, int64_t hidden);

  // It then takes no norm and no activation.
  bool has_lora() const { return lora_.has_value(); }

  // Fills in the operation's rows, bias and scratch. `lease` is of the scope's unit.
  void forward(const Pass& pass, const Lease& lease, ExpertLinearOp op) const;

  // As a Linear's. Both gradients are T, with a row for each pair.
  void backward_to_input(const Pass& pass, const Lease& lease, const ExpertChoices& choices,
                         const Tensor& output_gradient, const Tensor& input_gradient) const;
  void backward_to_weights(const Pass& pass, const ExpertChoices& choices, const Tensor& input,
                           const Tensor& output_gradient) const;

 private:
  struct LowRankStacks {
    ParameterId a;
    ParameterId b;  // transposed, and with the experts interleaved, as PEFT's files have it
    int64_t rank;
    float scale;

    ExpertRows a_rows() const { return {rank}; }
    ExpertRows b_rows() const { return {rank, /*interleaved=*/true}; }
    // T [pairs, rank], in the scratch: the input times A, or its gradient.
    Tensor reduced(const Pass& pass, const ExpertChoices& choices, bool is_gradient) const;
    Tensor reduce(const Pass& pass, const ExpertChoices& choices, const Tensor& input) const;
  };

  int64_t outputs_;
  ParameterId weight_;
  std::optional<ParameterId> bias_;
  std::optional<LowRankStacks> lora_;
};

}  // namespace partita
