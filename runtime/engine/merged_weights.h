#pragma once

#include "io/checkpoint/export.h"
#include "runtime/engine/model_weights.h"

namespace partita {

// A base's tensors with an adapter folded in, under the names of a whole model. It reads fp32 rows only.
class MergedWeights final : public WeightReader {
 public:
  // `adapted` are the folder's weights. Throws InputError if no one model can hold them.
  MergedWeights(ModelWeights adapted, const ModelFolder& folder);

  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override;
  // It refers to this object.
  ModelToExport to_export(const ModelFolder& folder) const;

 private:
  // Where a tensor lies in a stack of experts that the adapter changes.
  struct InStack {
    const AdapterSpec::Module* module;
    int64_t first_row;
    int64_t each;  // rows of an expert
  };

  void add_to_experts(const InStack& place, int64_t first_row, const Tensor& host) const;

  ModelWeights adapted_;
  SavedTensors tensors_;
  std::map<std::string, Piece> sources_;  // where `adapted_` has each of them
  std::map<std::string, InStack> stacks_;
  // An expert's part of B is scattered, so the last one stays whole.
  mutable const AdapterSpec::Module* last_module_ = nullptr;
  mutable std::vector<float> last_b_;
};

}  // namespace partita
