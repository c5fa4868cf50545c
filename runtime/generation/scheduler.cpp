#include "runtime/generation/scheduler.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/tensor.h"

namespace partita {
namespace {

// Admission leaves every row room for so many more steps, or for those that min_steps makes certain.
constexpr int32_t kStepsAhead = 48;

bool is_caught_up(const Sequence& sequence) {
  return sequence.prefilled == std::ssize(sequence.prompt) && sequence.stored == sequence.steps;
}

}  // namespace

Scheduler::Scheduler(PageAllocator& pages, const SchedulerLimits& limits)
    : pages_(pages), limits_(limits), free_searches_(limits.searches) {
  std::iota(free_searches_.rbegin(), free_searches_.rend(), 0);
}

void Scheduler::add(const Request& request) {
  Sequence& sequence = sequences_[request.id];
  static_cast<Request&>(sequence) = request;
  sequence.width = limits_.width;
  waiting_.push_back(&sequence);
}

Step Scheduler::schedule(bool admits) {
  make_room();
  for (Sequence* sequence : running_)
    leave_window(*sequence, sequence->prefilled + sequence->stored - limits_.window + 1);
  tokens_left_ = limits_.step_tokens;
  encode_cost_left_ = limits_.encode_cost;
  promised_pages_ = 0;
  for (const Sequence* sequence : running_) promised_pages_ += growth_of(*sequence);

  Step step;
  const bool has_encoder = limits_.sources > 0;
  while (has_encoder && admits && admit(step)) {
  }
  if (!step.encoded.empty()) return step;
  // Sequences that decode never wait for a chunk.
  std::vector<Sequence*> behind;
  for (Sequence* sequence : running_) is_caught_up(*sequence) ? advance(*sequence, step) : behind.push_back(sequence);
  for (Sequence* sequence : behind) advance(*sequence, step);
  while (!has_encoder && admits && admit(step)) advance(*running_.back(), step);
  return step;
}

void Scheduler::retire(int64_t id) {
  Sequence& sequence = sequences_.at(id);
  release(sequence);
  if (std::erase(running_, &sequence) == 0 && sequence.steps < sequence.max_steps) std::erase(waiting_, &sequence);
  free_searches_.push_back(sequence.search);
  sequences_.erase(id);
}

int64_t Scheduler::own_pages_for(int64_t inputs) const { return limits_.width * ceil_div(inputs, kPageSlots); }

int64_t Scheduler::growth_of(const Sequence& sequence) const {
  const int32_t steps = std::min(sequence.max_steps, std::max(sequence.min_steps, sequence.steps + kStepsAhead));
  return own_pages_for(steps) - std::ssize(sequence.own_pages);
}

void Scheduler::grow(Sequence& sequence) {
  while (std::ssize(sequence.own_pages) < own_pages_for(sequence.steps + 1))
    sequence.own_pages.push_back(pages_.allocate());
}

// Gives every running sequence the pages for its next step.
void Scheduler::make_room() {
  std::erase_if(running_, [&](Sequence* sequence) {
    if (sequence->steps < sequence->max_steps) return false;
    release(*sequence);
    return true;
  });
  for (size_t next = 0; next < running_.size();) {
    Sequence& sequence = *running_[next];
    const int64_t needed = own_pages_for(sequence.steps + 1) - std::ssize(sequence.own_pages);
    if (needed <= pages_.available() || running_.size() == 1) {
      grow(sequence);
      ++next;
      continue;
    }
    release(*running_.back());
    waiting_.push_front(running_.back());
    running_.pop_back();
    ++preemptions_;
  }
}

void Scheduler::release(Sequence& sequence) {
  leave_window(sequence, std::numeric_limits<int64_t>::max());
  pages_.release(sequence.own_pages);
  pages_.release(sequence.prompt_pages);
  sequence.own_pages.clear();
  sequence.prompt_pages.clear();
  sequence.prefilled = sequence.stored = 0;
}

// Moves the head of the queue among the running, if there is room for it.
bool Scheduler::admit(Step& step) {
  if (waiting_.empty()) return false;
  Sequence& sequence = *waiting_.front();
  if (sequence.search < 0 && free_searches_.empty()) return false;
  std::vector<Page> found = pages_.find(sequence.prompt, sequence.root);
  const int64_t length = std::ssize(sequence.prompt);
  const int64_t prompt_pages = ceil_div(length, kPageSlots);
  const int64_t shared = std::ranges::count_if(found, [&](Page page) { return pages_.is_in_use(page); });
  if (!running_.empty() && prompt_pages - shared + growth_of(sequence) + promised_pages_ > pages_.available())
    return false;
  const bool encodes = limits_.sources > 0 && std::ssize(found) < prompt_pages;
  step.is_full = encodes ? std::ssize(step.encoded) == limits_.sources || sequence.encode_cost > encode_cost_left_
                         : tokens_left_ <= 0;
  if (step.is_full) return false;

  pages_.retain(found);
  sequence.prefilled = static_cast<int32_t>(count_usable(found, length));
  sequence.prompt_pages = std::move(found);
  while (std::ssize(sequence.prompt_pages) < prompt_pages) sequence.prompt_pages.push_back(pages_.allocate());
  hold_window(sequence, std::max(sequence.prefilled - limits_.window + 1, 0), sequence.prefilled);
  grow(sequence);
  promised_pages_ += growth_of(sequence);
  if (encodes) {
    prefill(sequence, length - sequence.prefilled);
    encode_cost_left_ -= sequence.encode_cost;
    step.encoded.push_back(&sequence);
  }
  if (sequence.search < 0) {
    sequence.search = free_searches_.back();
    free_searches_.pop_back();
    step.started.push_back(&sequence);
  }
  step.admitted.push_back(&sequence);
  running_.push_back(&sequence);
  waiting_.pop_front();
  return true;
}

// Catches the sequence up as far as the step's tokens allow, and then has it sampled.
void Scheduler::advance(Sequence& sequence, Step& step) {
  const int width = limits_.width;
  if (const int64_t count = std::min(std::ssize(sequence.prompt) - sequence.prefilled, tokens_left_); count > 0) {
    step.chunks.push_back({&sequence, /*is_of_prompt=*/true, sequence.prefilled, static_cast<int32_t>(count)});
    prefill(sequence, count);
    tokens_left_ -= count;
  }
  if (const int64_t count = std::min<int64_t>(sequence.steps - sequence.stored, tokens_left_ / width); count > 0) {
    step.chunks.push_back({&sequence, /*is_of_prompt=*/false, sequence.stored, static_cast<int32_t>(count)});
    store_inputs(sequence, static_cast<int32_t>(count));
    tokens_left_ -= count * width;
  }
  if (!is_caught_up(sequence) || tokens_left_ < width) return;
  tokens_left_ -= width;
  store_inputs(sequence, 1);
  ++sequence.steps;
  step.sampled.push_back(&sequence);
}

// A page is published as soon as it is scheduled, since a step stores all its keys before any token attends to them.
void Scheduler::prefill(Sequence& sequence, int64_t count) {
  const int64_t first = sequence.prefilled / kPageSlots;
  hold_window(sequence, sequence.prefilled, sequence.prefilled + count);
  sequence.prefilled += static_cast<int32_t>(count);
  const bool is_whole = sequence.prefilled == std::ssize(sequence.prompt);
  const int64_t end = is_whole ? std::ssize(sequence.prompt_pages) : sequence.prefilled / kPageSlots;
  for (int64_t index = first; index < end; ++index) {
    pages_.publish(sequence.prompt, sequence.root, sequence.prompt_pages, index);
    if (limits_.window > 0) pages_.windows().mark_whole(sequence.prompt_pages[index]);
  }
}

void Scheduler::store_inputs(Sequence& sequence, int32_t count) {
  const int64_t position = sequence.prefilled + sequence.stored;
  hold_window(sequence, position, position + count);
  sequence.stored += count;
}

// What is computed again has the same bits, so it may go into pages that others are reading.
int64_t Scheduler::count_usable(std::span<const Page> found, int64_t length) const {
  if (limits_.window == 0) return std::min(length, std::ssize(found) * kPageSlots);
  int64_t usable = 0;
  int64_t whole_from = 0;
  for (int64_t index = 0; index < std::ssize(found); ++index) {
    const int64_t end = std::min(length, (index + 1) * kPageSlots);
    if (!pages_.windows().is_whole(found[index])) {
      whole_from = end;
    } else if (whole_from <= std::max<int64_t>(end - limits_.window + 1, 0)) {
      usable = end;
    }
  }
  return usable;
}

void Scheduler::hold_window(Sequence& sequence, int64_t first, int64_t end) {
  if (limits_.window == 0) return;
  auto& held = sequence.window_pages;
  const int64_t length = std::ssize(sequence.prompt);
  for (int64_t position = std::max<int64_t>(first, held.empty() ? 0 : held.back().second); position < end;) {
    const bool is_prompt = position < length;
    const int64_t index = (is_prompt ? position : position - length) / kPageSlots;
    position = is_prompt ? std::min(length, (index + 1) * kPageSlots) : length + (index + 1) * kPageSlots;
    for (const Page page : is_prompt ? std::span(sequence.prompt_pages).subspan(index, 1)
                                     : std::span(sequence.own_pages).subspan(index * limits_.width, limits_.width)) {
      pages_.windows().hold(page);
      held.emplace_back(page, position);
    }
  }
}

void Scheduler::leave_window(Sequence& sequence, int64_t position) {
  for (auto& held = sequence.window_pages; !held.empty() && held.front().second <= position; held.pop_front())
    pages_.windows().release(held.front().first, /*may_be_found=*/held.front().second <= std::ssize(sequence.prompt));
}

}  // namespace partita
