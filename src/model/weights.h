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

 private:
  UnitId unit_;
  Linear linear_;
};

// Without a spec, it only changes the type.
class NormLayer {
 public:
  NormLayer(TableBuilder& table, const std::string& prefix, const std::optional<NormSpec>& spec, int64_t width);

  Norm bind(const Pass& pass) const { return {kind_, pass.vector(weight_), pass.vector(bias_), epsilon_}; }
  bool exists() const { return kind_ != NormKind::none; }

 private:
  NormKind kind_ = NormKind::none;
  float epsilon_ = 0;
  std::optional<ParameterId> weight_;
  std::optional<ParameterId> bias_;
};

}  // namespace partita
