#pragma once

#include <span>
#include <vector>

#include "kernels/search/search_op.h"
#include "runtime/data/example.h"
#include "runtime/engine/pass_buffers.h"
#include "runtime/job/generation_settings.h"

namespace partita {

struct Generated {
  TokenIds tokens;
  RowState state = RowState::running;
  float score = 0;  // of a beam
};

// The state of a batch's greedy, sampled, beam or contrastive search. All of it lives on the device, so that a step
// needs nothing from the host.
class Search {
 public:
  struct RunningRow {
    int64_t row = 0;
    int64_t example = 0;  // its index in the batch
    int64_t generated = 0;
    TokenIds sequence;  // the prompt or the start token, and what has been generated
  };

  // `buffers` must outlive it, and were made for `capacity`. It reads their logits, and writes their next inputs.
  Search(Device& device, GenerationSettings settings, const ModelSpec& spec, PassBuffers& buffers,
         const BatchLimits& capacity);

  static int64_t bytes_needed(const GenerationSettings& settings, const ModelSpec& spec, const BatchLimits& capacity);
  // Whether `settings` differ from its own only in what each example carries: its lengths and its random stream.
  bool serves(const GenerationSettings& settings) const;
  const GenerationSettings& settings() const { return settings_; }

  // For the examples whose prompts were last prefilled. They must outlive the search of this batch.
  void start(std::span<const Example* const> batch);
  // What turns a decode step's logits into the next step's tokens.
  SearchOp step(const SearchParts& parts = {}) const;
  // The next step is then every row's last.
  void run_out_of_time();
  // How many examples are unfinished.
  int64_t count_running() const;
  // Sets the finished examples' results aside, and leaves `places` groups of rows: the unfinished examples, then
  // padding. There must be a place for each unfinished one.
  void shrink(int64_t places);
  // For each example, its returned sequences.
  std::vector<std::vector<Generated>> take_results();

  // For steering a step from the host.
  std::vector<RunningRow> running_rows() const;
  template <typename T>
  std::vector<T> read_table(const Table<T>& by_row) const {
    return read(by_row.data, op_.row_count * by_row.cols);
  }
  template <typename T>
  void write(const T* target, const std::vector<T>& values) const {
    device_.write(Tensor::dense(const_cast<T*>(target), DType::i32, 0, 0), values);
  }

 private:
  template <typename T>
  std::vector<T> read(const T* source, int64_t count) const {
    return device_.read<T>(Tensor::dense(const_cast<T*>(source), DType::i32, count, sizeof(T) / size_of(DType::i32)));
  }
  template <typename T>
  std::vector<T> picked(const Table<T>& table, int64_t rows, const std::vector<int64_t>& order) const;
  template <typename T>
  void reorder(const Table<T>& table, int64_t rows, const std::vector<int64_t>& order) const;
  std::vector<int64_t> running_places(const std::vector<SearchRow>& rows) const;
  void move_rows(const std::vector<SearchRow>& rows, std::vector<int64_t> order, int64_t places);
  void collect_results();
  std::vector<Generated> finished_rows() const;
  std::vector<Generated> finished_beams() const;

  Device& device_;
  PassBuffers& buffers_;
  GenerationSettings settings_;
  SearchOp op_;
  Arena arena_;
  std::vector<const Example*> batch_;
  std::vector<int64_t> examples_;  // by place, without the padding: its example's index in the batch
  std::vector<std::vector<Generated>> results_;
};

}  // namespace partita
