#pragma once

#include <string>
#include <variant>

#include "core/parameters.h"
#include "kernels/kernels.h"
#include "model/spec.h"
#include "model/table_builder.h"
#include "model/workspace.h"

namespace partita {

// What any part of a model runs on.
struct Pass {
  ParameterSource& parameters;
  Kernels& kernels;
  const Workspace& workspace;
};

// The residual's rows are whole sequences, or the next position of each row of a batch.
using Rows = std::variant<Sequences, StepInputs>;

// One stage's call: the branch adds its result to `residual`.
struct StageCall {
  const Pass& pass;
  const Lease& lease;
  const Rows& rows;
  Tensor residual;
  RmsNorm norm;
  PositionBias bias;
  bool causal = false;
  int block = 0;
};

// Where a layer declares its weights.
struct BlockScope {
  TableBuilder& table;
  UnitId unit;
  std::string prefix;
  int64_t hidden;
};

class SelfAttention {
 public:
  SelfAttention(const SelfAttentionSpec& spec, const BlockScope& scope);
  void forward(const StageCall& call) const;

 private:
  Heads heads_;
  ParameterId query_key_value_;
  ParameterId output_;
};

class CrossAttention {
 public:
  CrossAttention(const CrossAttentionSpec& spec, const BlockScope& scope);
  // Fills this block's cross cache from the encoder's output.
  void project_source(const Pass& pass, int block) const;
  void forward(const StageCall& call) const;

 private:
  Heads heads_;
  ParameterId query_;
  ParameterId output_;
  UnitId source_unit_;  // apart from the block's, since a decode step does not need it
  ParameterId key_value_;
};

class Mlp {
 public:
  Mlp(const MlpSpec& spec, const BlockScope& scope);
  void forward(const StageCall& call) const;

 private:
  int64_t width_;
  Activation activation_;
  bool gated_;
  ParameterId up_;
  ParameterId down_;
};

}  // namespace partita
