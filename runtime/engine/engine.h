#pragma once

#include <functional>
#include <optional>
#include <span>

#include "core/stopwatch.h"
#include "core/timeline.h"
#include "partition/executor.h"
#include "runtime/engine/backend.h"
#include "runtime/engine/cache_and_tape.h"

namespace partita {

// Since the weights were loaded.
struct EngineCounts {
  GatherCounts gathers;
  std::map<Mode, TraceCounts> traces;
  int64_t peak_live_bytes = 0;
  int64_t decoded_rows = 0;      // summed over this rank's steps, with their padding
  int64_t prefilled_tokens = 0;  // of prompts and sources, and of sequences that were computed again
  int64_t preemptions = 0;
  int64_t graphs = 0;
  double capture_seconds = 0;
};

// What a captured decode step depends on.
struct DecodeShape {
  int64_t rows = 0;
  bool merges_self_attention = false;  // see AttentionShape::split_tokens
  bool merges_cross_attention = false;

  auto operator<=>(const DecodeShape&) const = default;  // NOLINT(modernize-use-nullptr)
};

struct Logits {
  Tensor values;  // fp32 [the rows' tokens end to end, vocabulary]
  Arena memory;
};

// Runs a model's passes on one rank's shards, in the memory that a plan gives it. Every pass is collective, except for
// a decode step whose weights are resident: a rank without rows runs it on none, and so goes on serving gathers.
class Engine {
 public:
  // Reads this rank's shards and starts the first gathers. The backend and the model must outlive it, and so must the
  // readers if there is a `reference`.
  Engine(Backend& backend, const Model& model, const WeightReader& weights, const MemoryPlan& plan,
         const WeightReader* reference = nullptr);
  ~Engine() {
    if (executor_) executor_->drain();
  }

  // Collective. Takes up another plan for the same layout, and keeps the buffers and gathered weights that it does not
  // change. If it throws, only another call of it may follow.
  void follow(const MemoryPlan& plan);
  // Whether buffers() would outlive that.
  bool keeps_buffers_under(const MemoryPlan& plan) const;

  // Inference, within the plan's limits. `slots` are as in Batch::set_sources.
  void encode(std::span<const TokenIds> sources, const std::vector<int32_t>& slots = {},
              const BlockObserver& observer = {});
  // With an encoder, these two go on from the sources that were last encoded.
  std::vector<LabelScore> score(std::span<const TokenIds> inputs, std::span<const TokenIds> labels,
                                float temperature = 1);
  Logits compute_logits(std::span<const TokenIds> inputs, const BlockObserver& observer = {});

  // Both stacks, with the bits that `forward` gives the same rows.
  std::vector<LabelScore> score(const MicroBatch& rows);
  // Runs the step in buffers(), as a prefill or a decode pass. `most_tokens` is the most that any rank has in it.
  void step(PassKind kind, int64_t most_tokens);
  // The rows to which a step that only decodes must be padded to run as a graph, or 0 if it cannot.
  int64_t graph_rows(int64_t rows) const;
  // The same as `step`, by a graph that is recorded at the shape's first use. Where a step has collectives, all ranks
  // pass the same shape.
  void replay_decode(const DecodeShape& shape);

  // Training, within the plan's capacity. Forward returns a score for each label, in order. Backward must follow it,
  // with a weight for each.
  std::vector<LabelScore> forward(const MicroBatch& rows);
  // `load_weights` are as in a RouteBackwardOp, or empty for zeros.
  void backward(std::vector<LabelWeight> weights, GradientSink& gradients, std::vector<float> load_weights = {});
  // Between the two: each expert's load, for each layer that has experts in turn.
  std::vector<ExpertLoad> expert_loads();
  // In place of backward. It computes nothing, but leases what backward does, so the trace holds.
  void skip_backward();
  // Collective. `change` alters the shards, on the compute stream. Weights are then gathered afresh. `settle` is as
  // the Executor takes it.
  void change_weights(const std::function<void()>& change, std::function<void(UnitId)> settle = {});
  // Collective. Ends that change. It must come before passes that some ranks may leave out.
  void settle_weights() { executor_->settle_all(); }

  // Collective. While `work` runs, `score` uses the reference's weights. Unless the plan holds those, they pass through
  // the model's own shards, which is possible only until the first change.
  void with_reference(const std::function<void()>& work);
  bool has_reference() const { return reference_store_ || (reference_ != nullptr && is_as_loaded_); }

  const Model& model() const { return model_; }
  const MemoryPlan& plan() const { return plan_; }
  // It changes whenever the KV cache is lost, or is of other weights.
  int64_t cache_version() const { return cache_version_; }
  const ShardStore& store() const { return store_; }
  // The ranks that share the weights. It is null if those are all.
  World* group() const { return backend_.group.world.get(); }
  Device& device() const { return *backend_.device; }
  Kernels& kernels() const { return *backend_.kernels; }
  // Those of inference.
  PassBuffers& buffers() { return **inference_; }

  double load_seconds() const { return load_seconds_; }
  EngineCounts counts() const;
  void count_preemptions(int64_t count) { counts_.preemptions += count; }
  const Timeline& timeline() const { return timeline_; }

 private:
  // Makes whichever of the executor and the buffers is missing.
  void allocate();
  void use_weights(bool of_reference);
  void run_encoder(const BlockObserver& observer);
  std::vector<LabelScore> score_targets();
  void begin_pass(PassKind kind);
  void end_pass();
  Pass inference_pass(const BlockObserver& observer = {});
  TrainingPass training_pass(GradientSink* gradients);
  std::string pass_name(PassKind kind) const;

  Backend& backend_;
  const Model& model_;
  const Layout layout_;
  MemoryPlan plan_;
  const WeightReader& weights_;
  const WeightReader* reference_;
  bool is_as_loaded_ = true;
  int64_t cache_version_ = 0;
  Stopwatch loading_;
  ShardStore store_;
  std::unique_ptr<ShardStore> reference_store_;  // null unless the plan holds it
  double load_seconds_ = loading_.seconds();
  Timeline timeline_;
  std::unique_ptr<Allocated<PassBuffers>> inference_;
  std::unique_ptr<CacheAndTape> shared_;
  std::unique_ptr<Executor> executor_;
  std::map<DecodeShape, Executor::Captured> graphs_;
  bool has_dropout_ = false;  // in the last forward, like the next
  uint64_t layer_stream_ = 0;
  EngineCounts counts_;  // less those of the present executor
};

}  // namespace partita
