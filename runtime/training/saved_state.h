#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/state_part.h"
#include "runtime/training/train_step.h"

namespace partita {

// One rank's share of the training state.
struct SavedState {
  ParameterTable table;
  DType dtype;               // the type trained in
  std::vector<RowRun> runs;  // over all ranks, they cover every row once that is not frozen
  // Fills `host` with the dense rows of a run, or of any part of one. It is called only inside the saver's methods,
  // on their thread, and never for the moments of a parameter that does not train.
  std::function<void(StatePart, const RowRun&, float* host)> read;
  // How much main memory a copy may take now. Without it, there is no copy.
  std::function<int64_t()> spare_bytes;

  int64_t bytes_of_a_part() const;
};

// What `step` has trained. It must outlive the result, like the next one's `weights`.
SavedState state_of(TrainStep& step);
// The weights as their files hold them, all on rank 0.
SavedState unchanged_state(const ModelWeights& weights, DType dtype, bool is_root);

// Gives rank 0 the tensors that the model's files hold beside the model. An adapter has no part in them.
void add_carried(SavedState& state, const ModelWeights& weights, bool is_root);

// Writes one part to a block file, a few megabytes at a time, and returns the file's checksum.
std::string write_live(const SavedState& state, StatePart part, const std::filesystem::path& path);

// A copy of one part, which any thread may write while training goes on.
class Snapshot {
 public:
  Snapshot(const SavedState& state, StatePart part);

  // As write_live. The memory goes back to the system as it is written.
  std::string write(const std::filesystem::path& path) &&;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(float* values) const;
  };

  int64_t size_ = 0;
  std::unique_ptr<float, Unmap> values_;
};

}  // namespace partita
