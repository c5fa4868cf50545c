#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <set>
#include <string>

#include "io/checkpoint/sharded_checkpoint.h"
#include "runtime/report/checkpoint_saver.h"
#include "runtime/report/folder_contents.h"

namespace partita {

using Names = std::set<std::string>;

// Less the job's record.
Names names_in(const std::filesystem::path& folder);

// Runs `body` on one thread for each rank.
void on_ranks(int ranks, const std::function<void(World&)>& body);

// Fused, interleaved, transposed and small tensors, and "embedding" and "bias", whose 301 stored rows grow to
// `vocabulary`. The embedding spans several blocks, and is cut into parameters of `cut` rows.
ParameterTable sample_table(int64_t cut = 128, int64_t vocabulary = 304, int64_t stored = 301);

// A value that depends on its place in its Hugging Face tensor alone.
float sample_value(int64_t step, StatePart part, const std::string& tensor, int64_t row, int64_t col);

// Equal runs of each unit's rows, and all small parameters on rank 0. `step` is read at each save.
SavedState sample_state(const ParameterTable& table, const Placement& placement, const int64_t& step);

// Reads as each of `ranks` ranks would.
void expect_sample(const ShardedCheckpoint& checkpoint, const ParameterTable& table, int64_t step, int ranks = 1);

// Whether a Hugging Face folder has the weights of that step, rounded to `dtype`.
bool holds_sample(const std::filesystem::path& folder, const ParameterTable& table, int64_t step, DType dtype);

// A model's folder without weights, and a place for output.
class Saving : public testing::Test {
 protected:
  Saving();
  ~Saving() override;

  // A job that trains into `output`. It resumes the latest checkpoint there, or the one of step `from`.
  OutputFolder begin(World& world, std::optional<int64_t> from = {}) const;
  CheckpointSaver saver_of(World& world, OutputFolder& folder, const int64_t& step,
                           std::optional<int64_t> total_limit = {}) const;
  // One such job.
  void save(const std::vector<int64_t>& steps, int ranks = 1, std::optional<int64_t> total_limit = {},
            std::optional<int64_t> best = {}, std::optional<int64_t> from = {}) const;

  std::filesystem::path root, model, output;
  ParameterTable table = sample_table();
  bool overwrites = false;  // a job then starts afresh
};

}  // namespace partita
