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
  ModelWeights adapted_;
  SavedTensors tensors_;
  std::map<std::string, Piece> sources_;  // where `adapted_` has each of them
};

}  // namespace partita
