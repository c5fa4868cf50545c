#pragma once

#include <optional>
#include <vector>

#include "model/layers/scope.h"
#include "model/pass.h"

namespace partita {

// LoRA's matrices for the modules of one Linear. The modules read the same input, so their A matrices are stacked, and
// without dropout one matmul serves them all. Every rank holds the weights whole, so they need no lease.
class Lora {
 public:
  // None if the adapter has none of the parts' modules.
  static std::optional<Lora> declare(const WeightScope& scope, const std::vector<LinearPart>& parts, int64_t inputs);

  // Runs the operation's norm and the A matrices, and gives the operation the terms that add the rest.
  void extend(const Pass& pass, LinearOp& op) const;
  // The first also finds the gradients of the B matrices. It leaves that of the reduced input in the scratch, for the
  // second.
  void backward_to_input(const Pass& pass, const LinearBackwardOp& op) const;
  void backward_to_a(const Pass& pass, const Tensor& input) const;

 private:
  struct Module {
    ParameterId b;
    int64_t first_output;  // among the Linear's
    int64_t outputs;
    int64_t first_rank;  // among the stacked ones
    int64_t rank;
    float scale;

    Tensor weight(const Pass& pass) const { return pass.parameters.replicated(b).slice_rows(0, outputs); }
    Tensor own_ranks(const Tensor& all) const { return all.slice_cols(first_rank, rank); }
  };

  // Rows of the stacked A whose input has one mask.
  struct Group {
    int64_t first_rank;
    int64_t rank;
    Dropout dropout;
  };

  Lora() = default;

  // Outside training, and without dropout, all modules are one group.
  std::vector<Group> groups(const Pass& pass, int64_t rows) const;
  static LowRankProductsOp with_input(const Pass& pass, const Group& group, const Tensor& input);
  Tensor a_of(const Pass& pass, const Group& group) const;
  // T [rows, rank_] at the start of `memory`, with rows that start on sixteen bytes.
  Tensor reduced_in(const Tensor& memory, int64_t rows) const;
  // Where forward leaves the input times A.
  Tensor reduced(const Pass& pass, int64_t rows) const;

  ParameterId a_ = 0;
  std::vector<Module> modules_;
  int64_t rank_ = 0;  // summed over them
  int64_t first_saved_ = 0;
  RowKind rows_ = RowKind::targets;
  Dropout dropout_;  // the first module's; the others have the next sites
};

}  // namespace partita
