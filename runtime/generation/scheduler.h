#pragma once

#include <deque>

#include "runtime/generation/page_allocator.h"

namespace partita {

// One search to run: a greedy or sampled sequence, or the beams of a prompt.
struct Request {
  int64_t id = 0;
  // What is stored before the first step: the source, or without an encoder, the prompt less its last token. It must
  // outlive the request.
  std::span<const int32_t> prompt;
  int64_t root = 0;         // as in PageAllocator
  int64_t encode_cost = 0;  // in tokens of the encoder's batch
  int32_t min_steps = 0;
  int32_t max_steps = 0;
};

// A request and its pages. Its rows share the prompt's, and each has its own for the inputs that it is fed.
struct Sequence : Request {
  int32_t prompt_slot(int64_t position) const { return slot_in(prompt_pages[position / kPageSlots], position); }
  int32_t input_slot(int row, int64_t input) const {
    return slot_in(own_pages[input / kPageSlots * width + row], input);
  }

  int width = 1;
  int32_t search = -1;  // its place in the search's state, which it keeps from its first admission to its end
  std::vector<Page> prompt_pages;
  std::vector<Page> own_pages;
  // Each counts what has been scheduled, run or not.
  int32_t prefilled = 0;  // tokens of the prompt
  int32_t stored = 0;     // inputs of each row; fewer than `steps` while they are computed again
  int32_t steps = 0;
  // The pages that it holds in the windowed layers, the oldest first, and the position after each one's last.
  std::deque<std::pair<Page, int32_t>> window_pages;

 private:
  static int32_t slot_in(Page page, int64_t place) {
    return static_cast<int32_t>(page * kPageSlots + place % kPageSlots);
  }
};

// What runs next. Its pointers last until the scheduler is next changed.
struct Step {
  // Tokens that only fill the KV cache: some of the prompt, or of each row's earlier inputs.
  struct Chunk {
    const Sequence* sequence;
    bool is_of_prompt;
    int32_t first;
    int32_t count;
  };

  std::vector<const Sequence*> admitted;  // their prompts have new pages
  std::vector<const Sequence*> started;   // those of them that are admitted for the first time
  std::vector<const Sequence*> encoded;   // if there are any, the step has no tokens for the decoder
  std::vector<const Sequence*> sampled;   // each row feeds its input `steps - 1`, and the search takes a step
  std::vector<Chunk> chunks;
  bool is_full = false;  // only its limits on tokens kept more prompts out
};

struct SchedulerLimits {
  int64_t searches = 0;
  int width = 1;            // rows of each
  int64_t step_tokens = 0;  // at least searches * width
  // Of the encoder's batch; 0 without an encoder.
  int64_t sources = 0;
  int64_t encode_cost = 0;
  // Of the layers that have pages of their own, or 0. The allocator has slots_for_windows of those, so they never run
  // out.
  int32_t window = 0;
};

// Continuous batching: decides which sequences run in each step, and gives them pages. It touches no device.
//
// Requests are admitted in order. When pages run out, the youngest sequence gives its own up, waits at the head of the
// queue, and is later computed again. The oldest therefore always advances. Each request must fit the cache alone.
class Scheduler {
 public:
  // `pages` must outlive it, and have no other user.
  Scheduler(PageAllocator& pages, const SchedulerLimits& limits);

  void add(const Request& request);
  // Without `admits`, nothing leaves the queue.
  Step schedule(bool admits = true);
  // The request's search has stopped. That may be learned after later steps were scheduled for it, in any state.
  void retire(int64_t id);

  bool holds(int64_t id) const { return sequences_.contains(id); }
  bool empty() const { return sequences_.empty(); }
  int64_t waiting() const { return std::ssize(waiting_); }
  int64_t running() const { return std::ssize(running_); }
  // How many of the waiting could run, if there were pages for them.
  int64_t admissible() const { return std::min(waiting(), limits_.searches - running()); }
  int64_t preemptions() const { return preemptions_; }

 private:
  int64_t own_pages_for(int64_t inputs) const;
  // The pages that the sequence will soon ask for.
  int64_t growth_of(const Sequence& sequence) const;
  void grow(Sequence& sequence);
  void make_room();
  void release(Sequence& sequence);
  bool admit(Step& step);
  void advance(Sequence& sequence, Step& step);
  void prefill(Sequence& sequence, int64_t count);
  void store_inputs(Sequence& sequence, int32_t count);

  // The most of the found pages' tokens that need not be computed again, which they do if their window has gone.
  int64_t count_usable(std::span<const Page> found, int64_t length) const;
  // Holds the windowed layers' pages from that of position `first` to that before `end`, unless it has them already.
  void hold_window(Sequence& sequence, int64_t first, int64_t end);
  // Releases those that end at or before a position.
  void leave_window(Sequence& sequence, int64_t position);

  PageAllocator& pages_;
  SchedulerLimits limits_;
  std::map<int64_t, Sequence> sequences_;  // one that has had its last step is in neither list
  std::deque<Sequence*> waiting_;          // the oldest first, like the next
  std::vector<Sequence*> running_;
  std::vector<int32_t> free_searches_;
  int64_t preemptions_ = 0;

  // Of the step that is being scheduled.
  int64_t tokens_left_ = 0;
  int64_t encode_cost_left_ = 0;
  int64_t promised_pages_ = 0;
};

}  // namespace partita
