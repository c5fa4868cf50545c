// Seeded jobs run on a pretend KV cache. A slot holds a hash of all that its keys would depend on, so a page that is
// lost, stale or wrongly shared shows as a wrong hash.
#include "runtime/generation/scheduler.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "core/random.h"
#include "core/tensor.h"

namespace partita {
namespace {

class SchedulerTrial {
 public:
  explicit SchedulerTrial(uint64_t seed) : random_(seed) {
    limits_.searches = draw(1, 9);
    limits_.width = draw(0, 1) == 0 ? 1 : draw(2, 3);
    limits_.step_tokens = limits_.searches * limits_.width + draw(0, 60);
    if (draw(0, 2) == 0) {
      limits_.sources = draw(1, 3);
      limits_.encode_cost = draw(kLongestPrompt, 200);
    }
    lag_ = draw(0, 1);
    const int64_t least = ceil_div(kLongestPrompt, kPageSlots) + limits_.width * ceil_div(kMostSteps, kPageSlots);
    page_count_ = least + int64_t{draw(0, 2)} * draw(0, 15);
    cache_.resize(page_count_ * kPageSlots);
    if (limits_.sources == 0 && draw(0, 1) == 0) limits_.window = draw(1, 40);
    window_cache_.resize(limits_.window > 0
                             ? slots_for_windows(limits_.window, limits_.searches * limits_.width, limits_.step_tokens)
                             : 0);
    pages_.emplace(page_count_, std::ssize(window_cache_) / kPageSlots);
  }

  // Later calls find the pages of earlier ones.
  void run_call() {
    Scheduler scheduler(pages_.value(), limits_);
    std::deque<std::vector<int64_t>> stopped;  // by step, as the host learns of them
    for (int left = draw(1, 25), steps = 0; left > 0 || !scheduler.empty(); ++steps) {
      ASSERT_LT(steps, 100'000) << "a request starves";
      for (; left > 0 && draw(0, 3) > 0; --left) scheduler.add(make_request());
      const Step step = scheduler.schedule(/*admits=*/draw(0, 4) > 0);
      ASSERT_NO_FATAL_FAILURE(run_step(step));
      std::vector<int64_t>& ids = stopped.emplace_back();
      for (const Sequence* sequence : step.sampled) {
        if (sequence->steps == jobs_[sequence->id].length) ids.push_back(sequence->id);
      }
      for (; std::ssize(stopped) > lag_; stopped.pop_front()) {
        for (const int64_t id : stopped.front()) {
          scheduler.retire(id);
          places_.erase(jobs_[id].place);
        }
      }
    }
    for (const Job& job : jobs_) ASSERT_GE(job.steps, job.length);
    ASSERT_EQ(pages_.value().available(), page_count_) << "pages have leaked";
    preemptions += scheduler.preemptions();
  }

  int64_t preemptions = 0;
  int64_t shared_tokens = 0;

 private:
  static constexpr int kLongestPrompt = 70;
  static constexpr int kMostSteps = 110;

  struct Job {
    TokenIds prompt;
    int32_t length = 0;  // the step at which its search stops
    int32_t steps = 0;
    int32_t place = -1;
  };

  int draw(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  // Many prompts begin as an earlier one does, or repeat it.
  Request make_request() {
    const bool has_encoder = limits_.sources > 0;
    Request request{
        .id = std::ssize(jobs_), .root = has_encoder ? std::ssize(jobs_) : 0, .max_steps = draw(1, kMostSteps)};
    TokenIds prompt;
    if (!jobs_.empty() && draw(0, 2) > 0) prompt = jobs_[draw(0, static_cast<int>(jobs_.size()) - 1)].prompt;
    if (has_encoder && !prompt.empty()) {
      request.root = std::ranges::find(jobs_, prompt, &Job::prompt) - jobs_.begin();
    } else if (prompt.empty() || draw(0, 1) == 0) {
      const size_t kept = std::min<size_t>(prompt.size(), draw(0, kLongestPrompt));
      prompt.resize(draw(has_encoder ? 1 : 0, kLongestPrompt));
      for (size_t place = kept; place < prompt.size(); ++place) prompt[place] = draw(0, 1);
    }
    request.prompt = jobs_.emplace_back(Job{prompt, draw(1, request.max_steps)}).prompt;
    request.encode_cost = std::ssize(prompt);
    return request;
  }

  static std::vector<uint64_t> prompt_hashes(const Sequence& sequence) {
    std::vector<uint64_t> hashes;
    uint64_t hash = sequence.root;
    for (const int32_t token : sequence.prompt) hashes.push_back(hash = random_bits(hash, token));
    return hashes;
  }
  static uint64_t input_hash(const Sequence& sequence, int row, int64_t input) {
    return random_bits(random_bits(~sequence.id, row), input);
  }

  uint64_t& in_window(int32_t slot) { return window_cache_.at(pages_.value().windows().slot_beside(slot)); }

  // The last `queries` of those tokens attend, each to its window too.
  void expect_stored(const Sequence& sequence, int64_t prompt_tokens, int64_t inputs, int64_t queries) {
    const auto expect_in = [&](int32_t slot, int64_t position, uint64_t hash) {
      ASSERT_EQ(cache_.at(slot), hash);
      if (limits_.window == 0 || position <= prompt_tokens + inputs - queries - limits_.window) return;
      ASSERT_EQ(in_window(slot), hash);
    };
    const std::vector<uint64_t> hashes = prompt_hashes(sequence);
    for (int64_t place = 0; place < prompt_tokens; ++place)
      ASSERT_NO_FATAL_FAILURE(expect_in(sequence.prompt_slot(place), place, hashes[place]));
    for (int row = 0; row < sequence.width; ++row) {
      for (int64_t input = 0; input < inputs; ++input)
        ASSERT_NO_FATAL_FAILURE(
            expect_in(sequence.input_slot(row, input), prompt_tokens + input, input_hash(sequence, row, input)));
    }
  }

  // As the model does, it stores all the step's keys, and then attends.
  void run_step(const Step& step) {
    std::set<int32_t> written;
    const auto store = [&](int32_t slot, uint64_t hash) {
      // Two prompts may both fill a window again.
      EXPECT_TRUE(written.insert(slot).second || (limits_.window > 0 && cache_.at(slot) == hash))
          << "a slot is written twice in one step";
      cache_.at(slot) = hash;
      if (limits_.window > 0) in_window(slot) = hash;
    };
    const auto store_prompt = [&](const Sequence& sequence, int64_t first, int64_t count) {
      const std::vector<uint64_t> hashes = prompt_hashes(sequence);
      for (int64_t place = first; place < first + count; ++place) store(sequence.prompt_slot(place), hashes[place]);
      shared_tokens -= count;
    };
    const auto store_inputs = [&](const Sequence& sequence, int64_t first, int64_t count) {
      for (int row = 0; row < sequence.width; ++row) {
        for (int64_t input = first; input < first + count; ++input)
          store(sequence.input_slot(row, input), input_hash(sequence, row, input));
      }
    };
    for (const Sequence* sequence : step.admitted) shared_tokens += std::ssize(sequence->prompt);
    for (const Sequence* sequence : step.started) {
      ASSERT_EQ(sequence->id, next_started_++) << "requests start out of order";
      ASSERT_TRUE(places_.insert(sequence->search).second && sequence->search < limits_.searches);
      jobs_[sequence->id].place = sequence->search;
    }
    for (const Sequence* sequence : step.encoded) store_prompt(*sequence, 0, std::ssize(sequence->prompt));
    for (const auto& [sequence, is_of_prompt, first, count] : step.chunks)
      is_of_prompt ? store_prompt(*sequence, first, count) : store_inputs(*sequence, first, count);
    for (const Sequence* sequence : step.sampled) {
      ASSERT_EQ(sequence->steps, ++jobs_[sequence->id].steps);
      ASSERT_EQ(sequence->search, jobs_[sequence->id].place);
      store_inputs(*sequence, sequence->steps - 1, 1);
    }
    ASSERT_LE(std::ssize(written), step.encoded.empty() ? limits_.step_tokens : limits_.encode_cost);
    ASSERT_LE(std::ssize(step.encoded), limits_.sources);

    for (const auto& [sequence, is_of_prompt, first, count] : step.chunks) {
      expect_stored(*sequence, is_of_prompt ? first + count : std::ssize(sequence->prompt),
                    is_of_prompt ? 0 : first + count, count);
    }
    for (const Sequence* sequence : step.sampled)
      expect_stored(*sequence, std::ssize(sequence->prompt), sequence->steps, 1);
  }

  std::mt19937_64 random_;
  SchedulerLimits limits_;
  int lag_ = 0;
  int64_t page_count_ = 0;
  std::optional<PageAllocator> pages_;
  std::vector<uint64_t> cache_;
  std::vector<uint64_t> window_cache_;
  std::deque<Job> jobs_;
  std::set<int32_t> places_;
  int64_t next_started_ = 0;
};

TEST(Scheduler, NeverLosesLeaksOrAliasesAPageOrStarvesARequest) {
  int64_t preemptions = 0;
  int64_t shared_tokens = 0;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    SchedulerTrial trial(seed);
    for (int call = 0; call < 3; ++call) ASSERT_NO_FATAL_FAILURE(trial.run_call()) << "seed " << seed;
    preemptions += trial.preemptions;
    shared_tokens += trial.shared_tokens;
  }
  EXPECT_GT(preemptions, 100);
  EXPECT_GT(shared_tokens, 10'000);
}

TEST(PageAllocator, EvictsTheEndOfTheLeastRecentlyUsedPromptFirst) {
  PageAllocator pages(4);
  const TokenIds older(2 * kPageSlots, 1);
  const TokenIds newer(kPageSlots + 3, 2);
  for (const TokenIds& prompt : {older, newer}) {
    const std::vector<Page> own{pages.allocate(), pages.allocate()};
    for (const int index : {0, 1}) pages.publish(prompt, /*root=*/0, own, index);
    pages.release(own);
  }
  EXPECT_EQ(pages.available(), 4);
  EXPECT_TRUE(pages.find(older, /*root=*/1).empty());
  EXPECT_EQ(pages.find(TokenIds(kPageSlots + 4, 2), 0).size(), 1);
  pages.allocate();
  EXPECT_EQ(pages.find(older, 0).size(), 1);
  EXPECT_EQ(pages.find(newer, 0).size(), 2);
}

}  // namespace
}  // namespace partita
