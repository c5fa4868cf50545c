#include "runtime/evaluation/batch_sizes.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "runtime/data/batching.h"

namespace partita {
namespace {

// Larger batches are no faster.
struct UsefulSizes {
  int64_t decode_rows;
  int64_t tokens;
};
constexpr UsefulSizes kOnGpu{2048, 16384};
constexpr UsefulSizes kOnCpu{256, 2048};

// A batch's logits are held whole where they are kept. This is transformers' default.
constexpr int64_t kRowsWithLogits = 8;

BatchLimits limits_of_batches(const EvalSet& set, bool has_encoder) {
  BatchLimits limits;
  for (const RowIndices& batch : set.batches) {
    BatchLimits own{std::ssize(batch)};
    for (const int64_t index : batch) {
      const Example& example = set.data.examples[index];
      own.source_tokens += has_encoder ? std::ssize(example.source) : 0;
      own.target_tokens += count_scored_tokens(example, /*has_encoder=*/false);
      own.longest = std::max(own.longest, count_scored_tokens(example, has_encoder));
    }
    limits = covering(limits, own);
  }
  return limits;
}

void size_scoring(EvalSet& set, bool has_encoder, int64_t rows, int64_t tokens, const std::function<bool()>& fits) {
  const RowIndices all = all_rows(set.data.examples);
  // The user's functions see the batches whose logits are kept.
  const bool is_fixed = set.settings.keeps_logits && set.settings.batch_size;
  if (set.settings.keeps_logits) {
    rows = set.settings.batch_size.value_or(kRowsWithLogits);
    tokens = rows * kLongestRow;
  }
  while (true) {
    const bool shares = set.settings.request.scores_choices && !has_encoder;
    set.batches = shares ? make_batches_by_start(set.data.examples, rows, tokens)
                         : make_batches(set.data.examples, all, has_encoder, rows, tokens);
    set.limits = limits_of_batches(set, has_encoder);
    if (shares) set.limits.unshared_tokens = set.limits.target_tokens;
    if (is_fixed || set.limits.sequences == 1 || fits()) return;
    (set.settings.keeps_logits ? rows : tokens) /= 2;
  }
}

void size_generation(EvalSet& set, bool has_encoder, int64_t rows, int64_t tokens, const std::function<bool()>& fits) {
  const GenerationSettings& settings = set.settings.generation.value();
  const std::vector<Example>& examples = set.data.examples;
  const int64_t width = settings.rules.rows_of_a_search();
  const int64_t samples = settings.rules.width / width;
  const auto steps_of = [&](const Example& example) { return settings.steps_for(example.max_new_tokens); };
  const auto slots_for = [&](int64_t count) {
    return [&, count](const Example& example) {
      return round_up(std::ssize(example.source), kPageSlots) + count * round_up(steps_of(example), kPageSlots);
    };
  };
  const auto scored_tokens = [&](const Example& example) {
    return set.data.has_loss ? count_scored_tokens(example, has_encoder) : has_encoder ? std::ssize(example.source) : 0;
  };
  const LongestRows prompts(examples, [](const Example& example) { return std::ssize(example.source); });
  const LongestRows scored(examples, scored_tokens);
  const LongestRows slots(examples, slots_for(settings.rules.width));

  BatchLimits& limits = set.limits = {.caches_features = settings.rules.strategy == Strategy::contrastive};
  set.least_cache_slots = 0;
  for (const Example& example : examples) {
    limits.decode_steps = std::max(limits.decode_steps, steps_of(example));
    limits.longest = std::max({limits.longest, std::ssize(example.source) + steps_of(example), scored_tokens(example)});
    set.least_cache_slots = std::max(set.least_cache_slots, slots_for(width)(example));
  }
  constexpr int64_t kFewestTokens = 64;
  for (int64_t searches = std::min(rows * samples, kLargestBatch / width);;) {
    limits.sequences = ceil_div(searches, samples);
    limits.decode_rows = searches * width;
    limits.step_tokens = limits.decode_rows + (has_encoder ? 0 : std::min(tokens, prompts.sum(limits.sequences)));
    const int64_t batch_tokens = std::clamp(tokens, scored.sum(1), scored.sum(limits.sequences));
    limits.source_tokens = has_encoder ? batch_tokens : 0;
    limits.target_tokens = set.data.has_loss ? batch_tokens : 0;
    limits.cache_slots = slots.sum(limits.sequences);
    if ((searches == 1 && tokens == kFewestTokens) || fits()) return;
    if (limits.decode_rows > tokens / 8 || tokens == kFewestTokens) searches = std::max<int64_t>(searches / 2, 1);
    tokens = std::max(tokens / 2, kFewestTokens);
  }
}

// Windowed layers set a window's slots aside for every row. If the cache holds far fewer rows than the batch has, a
// smaller batch leaves more of it to those that run.
bool wastes_windows(const MemoryPlanner& planner, const Capacity& capacity) {
  constexpr int64_t kMostSurplus = 4;
  const BatchLimits& wanted = capacity.inference;
  const int window = planner.model().buffer_needs().self_attention.widest_window();
  return window > 0 && wanted.sequences > 1 && wanted.decode_rows > 0 && wanted.longest > int64_t{2} * window &&
         kMostSurplus * planner.plan(capacity).inference.cache_slots < wanted.cache_slots;
}

}  // namespace

void size_batches(EvalSet& set, const MemoryPlanner& planner, const Capacity& training) {
  const UsefulSizes useful = planner.is_for_gpu() ? kOnGpu : kOnCpu;
  const GenerationSettings* generation = set.generation();
  const int64_t usual =
      generation != nullptr ? std::max<int64_t>(useful.decode_rows / generation->rules.width, 1) : kLargestBatch;
  const int64_t rows = std::min(set.settings.batch_size.value_or(usual),
                                ceil_div(std::ssize(set.data.examples), planner.layout().ranks));
  std::optional<int64_t> first_try;
  const auto fits = [&] {
    if (!first_try) first_try = set.limits.sequences;
    const Capacity capacity = covering(training, capacity_for(set, set.limits, planner));
    return planner.holds(capacity) && (set.settings.batch_size || !wastes_windows(planner, capacity));
  };
  (generation != nullptr ? size_generation : size_scoring)(set, planner.model().encoder().has_value(), rows,
                                                           useful.tokens, fits);
  set.batch_notice.clear();
  if (set.settings.batch_size && set.limits.sequences < first_try.value_or(0)) {
    set.batch_notice =
        fmt::format("per_device_eval_batch_size is lowered from {} to {}, to fit in memory; no result changes",
                    *set.settings.batch_size, set.limits.sequences);
  }
}

}  // namespace partita
