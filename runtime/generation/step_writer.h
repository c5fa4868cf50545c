#pragma once

#include <functional>

#include "runtime/engine/engine.h"
#include "runtime/generation/attention_division.h"
#include "runtime/generation/scheduler.h"
#include "runtime/generation/search.h"

namespace partita {

// Turns a scheduler's step into what the model reads: its tokens, the KV cache's tables, and the items of attention.
// Generated tokens are copied on the device, so the host needs no result of the step before.
class StepWriter {
 public:
  using ExampleOf = std::function<const Example&(const Sequence&)>;

  // The arguments must outlive it.
  StepWriter(Engine& engine, const Search& search, const Step& step, const WindowPages& windows, ExampleOf example_of);

  int64_t tokens() const { return std::ssize(positions_); }
  // As it is, without padding.
  DecodeShape shape() const { return {tokens(), self_.shape.split_tokens > 0, cross_.shape.split_tokens > 0}; }

  // With `graph`, which covers its own shape, the step is padded for that graph.
  void write(Transfers& transfers, const std::optional<DecodeShape>& graph);
  // Runs the encoder on the step's sources, and if it `scores`, prepares for their targets. Every rank calls it if any
  // must.
  void encode(Transfers& transfers, bool scores);

 private:
  // Inputs `first` to `first + count` of one row.
  struct Inputs {
    const Sequence* sequence;
    int row;
    int32_t first;
    int32_t count;
  };

  int32_t first_position(const Sequence& sequence) const;
  void add_inputs(const Inputs& inputs, const Sequence* before);
  void add_prompt(const Step::Chunk& chunk);
  void write_tables(Transfers& transfers) const;
  // From position `first` of a row of the KV cache's table, and of its table for windows if it has one.
  void write_slots(Transfers& transfers, int32_t row, int32_t first, std::span<const int32_t> slots) const;
  std::vector<int32_t> window_slots(std::span<const int32_t> slots) const;
  void write_ids(Transfers& transfers) const;
  DivisionLimits limits_of(const CachedAttention& attention) const;

  Engine& engine_;
  const Search& search_;
  const Step& step_;
  const WindowPages& windows_;
  ExampleOf example_of_;
  bool has_encoder_;

  // In the order of the tokens: the sampled inputs, those that are computed again, and then the prompts' chunks.
  std::vector<Inputs> inputs_;
  TokenIds prompt_ids_;
  std::vector<int32_t> positions_;
  std::vector<int32_t> slots_;
  int64_t sampled_ = 0;
  std::vector<TokenRun> self_runs_;
  std::vector<TokenRun> cross_runs_;
  AttentionDivision self_;
  AttentionDivision cross_;
};

}  // namespace partita
