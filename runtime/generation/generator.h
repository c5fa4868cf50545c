#pragma once

#include <array>
#include <map>
#include <vector>

#include "runtime/generation/steering.h"
#include "runtime/generation/step_writer.h"

namespace partita {

// A user's own code, which runs during generation. Any of it may be empty.
struct GenerationCallbacks {
  Steering steering;
  std::function<void()> poll;  // before each step and after each batch; it may throw
  // Each token of a greedy or sampled search, a step after it is chosen on a GPU. It does not hold the steps up.
  std::function<void(int64_t example, int32_t token, bool is_last)> on_token;
};

// Runs this rank's searches by continuous batching, one step at a time. On a GPU the host is a step ahead: it enqueues
// each step before it learns which searches the last one stopped. Prompts' pages stay from call to call, until the
// weights change.
//
// If a pass needs the other ranks' shards, the ranks of a group run in lockstep, and agree on each step's kind and
// shape.
class Generator {
 public:
  struct Events {
    // Set if the encoder ran, on any rank. These examples' targets can then be scored, before the next step.
    std::optional<RowIndices> encoded;
    std::vector<std::pair<int64_t, std::vector<Generated>>> finished;  // by example
    bool pauses = false;                                               // it was asked to, or has nothing to do
  };

  // It must be destroyed before the engine follows a plan that does not keep its buffers.
  Generator(World& world, Engine& engine);
  ~Generator();
  Generator(const Generator&) = delete;
  Generator& operator=(const Generator&) = delete;

  // Collective. Begins a call, within `limits`. `examples` must outlive it. `scores` says whether their targets will be
  // scored.
  void start(const GenerationSettings& settings, const std::vector<Example>& examples, const BatchLimits& limits,
             bool scores);
  void add(int64_t example);
  // Collective in lockstep, where all ranks pause if any wants to. Otherwise a rank steps by itself.
  Events step(const GenerationCallbacks& callbacks, bool wants_pause);
  // Later prompts then find none of the earlier ones' pages. It must not be called during a call.
  void forget_prompts();

  // With all ranks, and not only with its group.
  bool is_in_lockstep() const { return in_lockstep_ && engine_.group() == nullptr; }
  // The examples that have not begun to run, or wait to run again.
  int64_t waiting() const { return ceil_div(scheduler_.value().waiting(), samples_); }

 private:
  // What ranks in lockstep tell each other about a step.
  struct Status {
    DecodeShape shape;
    bool encodes = false;
    bool has_chunks = false;
    bool is_full = false;
    bool is_busy = false;
    bool wants_pause = false;
    int64_t running = 0;
    int64_t admissible = 0;
  };

  // One step's copies, and what they bring to the host.
  struct Turn {
    struct Watched {
      int64_t request;
      int32_t place;
      bool is_last_step;
      const Search::Progress* progress;
      int32_t step;          // of its search, from 1
      const int32_t* token;  // null unless it is wanted
    };

    Transfers transfers;
    std::vector<Watched> watched;
    std::vector<std::pair<int64_t, Search::Fetched>> fetched;
  };

  int64_t example_of(int64_t request) const { return request / samples_; }
  bool is_busy() const;
  Status agree(const Status& own);
  void pace_admission(const Status& all);
  void start_searches(const Step& step, Transfers& transfers);
  void run_decoder(const Status& all, const std::optional<DecodeShape>& graph);
  void take_search_step(const Step& step, const GenerationCallbacks& callbacks, Turn& turn);
  // Waits for `turn`. The results of searches that it stopped are fetched in `next`.
  void collect(Turn& turn, Turn& next, const GenerationCallbacks& callbacks, Events& events);

  World& world_;  // of the group
  Engine& engine_;
  PageAllocator pages_;
  int64_t cache_version_;
  int64_t next_root_ = 0;
  std::optional<Search> search_;
  std::array<Turn, 2> turns_;
  size_t turn_ = 0;

  // Of the call.
  const std::vector<Example>* examples_ = nullptr;
  bool scores_ = false;
  bool in_lockstep_ = false;
  int samples_ = 1;  // requests for each example
  std::optional<Scheduler> scheduler_;
  bool admits_ = true;
  int64_t idle_steps_ = 0;                // of searches that could have run since prompts were last admitted
  std::map<int64_t, Stopwatch> started_;  // by request, with max_time
  std::map<int64_t, std::map<int64_t, std::vector<Generated>>> unfinished_;  // by example and request
};

}  // namespace partita
