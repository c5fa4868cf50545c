#pragma once

#include <string>
#include <vector>

#include "model/layers.h"

namespace partita {

// An embedding or a head. It is often several blocks large, so it is cut by rows into units of about `unit_size`:
// no budget has to hold it whole, and gathers stay even. The cut depends on the model alone.
class Vocabulary {
 public:
  Vocabulary(const std::string& name, const ModelSpec& spec, int64_t unit_size, TableBuilder& table);

  void embed(const Pass& pass, const Tensor& ids, const Tensor& output) const;
  // `logits` is fp32 [rows, vocabulary].
  void project(const Pass& pass, const Tensor& residual, const RmsNorm& norm, const Tensor& logits) const;
  // The workspace's summaries for its labels, without ever holding all the logits.
  void summarize(const Pass& pass, const Tensor& residual, const RmsNorm& norm) const;

 private:
  struct Range {
    UnitId unit;
    ParameterId rows;
    int64_t first_id;
    int64_t count;
  };

  std::vector<Range> ranges_;
};

}  // namespace partita
