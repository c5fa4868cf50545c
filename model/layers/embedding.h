#pragma once

#include <functional>
#include <vector>

#include "model/pass.h"
#include "model/table_builder.h"

namespace partita {

// A table with a row for each token or position. It is often several blocks large, so it is cut by rows into units no
// larger than those declared before it: no budget has to hold it whole, and gathers stay even.
class Embedding {
 public:
  struct Range {
    UnitId unit;
    ParameterId weight;
    int64_t first_id;
    int64_t count;
  };

  Embedding(TableBuilder& table, const Piece& whole);

  void forward(const Pass& pass, const EmbedOp& op) const;
  // It needs no weights, and so no gather.
  void backward(const Pass& pass, EmbedBackwardOp op) const;
  const std::vector<Range>& ranges() const { return ranges_; }
  // Calls `use(lease, matrices, first_id, count)` for each range, or once for all where the weights allow that. A
  // decode step would otherwise wait for several short kernels.
  void for_each_run(const Pass& pass, const std::function<void(const Lease&, Matrices, int64_t, int64_t)>& use) const;

 private:
  std::vector<Range> ranges_;
};

}  // namespace partita
