#include "runtime/data/token_dealing.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <queue>
#include <set>

#include "core/error.h"
#include "core/tensor.h"
#include "model/micro_batch.h"
#include "runtime/data/packing.h"

namespace partita {
namespace {

// Places among the rows, and what they put into a pass.
struct Load {
  void add(const Load& other) {
    places.insert(places.end(), other.places.begin(), other.places.end());
    sources += other.sources;
    targets += other.targets;
    unshared += other.unshared;
    work += other.work;
  }
  bool has_room_for(const Load& other, const BatchLimits& limits) const {
    return std::ssize(places) + std::ssize(other.places) <= limits.sequences &&
           sources + other.sources <= limits.source_tokens && targets + other.targets <= limits.target_tokens &&
           unshared + other.unshared <= std::max(limits.unshared_tokens, limits.target_tokens);
  }

  RowIndices places;
  int64_t sources = 0;
  int64_t targets = 0;
  int64_t unshared = 0;
  int64_t work = 0;
};

// In keys that a query attends to. A token's matmuls cost as much as 6 keys for each of the hidden size's columns.
int64_t work_of(int64_t tokens, int64_t length, int64_t hidden) { return tokens * (6 * hidden + length / 2); }

// Runs of packs that share a prompt. None has more than a rank's share of the packs, so that every rank gets work.
std::vector<Load> find_bundles(const std::vector<Example>& examples, const RowIndices& rows, const PassRules& rules,
                               int ranks) {
  const auto prompt_at = [&](int64_t place) {
    const Example& example = examples[rows[place]];
    return sharable_prompt(example.source, example.inputs, example.labels);
  };
  const auto follows = [&](int64_t place) {
    return rules.shares_prompts && place > 0 && std::ranges::equal(prompt_at(place), prompt_at(place - 1));
  };
  const auto load_of = [&](const Pack& pack, bool joins_bundle) {
    Load load;
    for (int64_t place = pack.first; place < pack.first + pack.size; ++place) {
      const Example& example = examples[rows[place]];
      Load row{{place}, std::ssize(example.source), std::ssize(example.inputs), std::ssize(example.inputs)};
      if ((joins_bundle || place > pack.first) && follows(place))
        (example.source.empty() ? row.targets : row.sources) -= std::ssize(prompt_at(place));
      row.work = work_of(row.sources, 2 * row.sources, rules.hidden) + work_of(row.targets, row.unshared, rules.hidden);
      load.add(row);
    }
    return load;
  };

  const std::vector<Pack> packs = find_packs(examples, rows);
  std::vector<Load> bundles;
  int64_t packs_left = 0;  // for the last bundle
  for (const Pack& pack : packs) {
    if (const Load joined = load_of(pack, /*joins_bundle=*/true);
        packs_left-- > 0 && follows(pack.first) && bundles.back().has_room_for(joined, rules.limits)) {
      bundles.back().add(joined);
    } else {
      bundles.push_back(load_of(pack, /*joins_bundle=*/false));
      packs_left = ceil_div(std::ssize(packs), ranks) - 1;
    }
  }
  return bundles;
}

// Each bundle in turn goes into the pass with the least work that has room. Empty if one finds none.
std::vector<Load> fill_passes(const std::vector<Load>& bundles, int64_t count, const BatchLimits& limits) {
  std::vector<Load> passes(count);
  std::set<std::pair<int64_t, int64_t>> by_work;
  for (int64_t pass = 0; pass < count; ++pass) by_work.emplace(0, pass);
  for (const Load& bundle : bundles) {
    const auto lightest = std::ranges::find_if(by_work, [&](const auto& entry) {
      const Load& pass = passes[entry.second];
      return pass.places.empty() || pass.has_room_for(bundle, limits);
    });
    if (lightest == by_work.end()) return {};
    const int64_t pass = lightest->second;
    by_work.erase(lightest);
    passes[pass].add(bundle);
    by_work.emplace(passes[pass].work, pass);
  }
  return passes;
}

// The most that any `count` packs have together, by `measure`.
int64_t most_of_packs(Shapes examples, int64_t count, const auto& measure) {
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> largest;
  int64_t sum = 0;
  for_each_pack(examples, [&](const Pack& pack) {
    const int64_t size = std::invoke(measure, pack);
    if (std::ssize(largest) == count) {
      if (size <= largest.top()) return;
      sum -= largest.top();
      largest.pop();
    }
    largest.push(size);
    sum += size;
  });
  return sum;
}

}  // namespace

BatchLimits limits_by_rows(Shapes examples, int64_t micro_batch) {
  const auto most_tokens = [&](int32_t ExampleShape::*part) {
    return most_of_packs(examples, micro_batch, [&](const Pack& pack) { return tokens_in(examples, pack, part); });
  };
  BatchLimits limits{.sequences = most_of_packs(examples, micro_batch, &Pack::size)};
  if (limits.sequences > kLargestBatch) {
    throw InputError(
        "{} packs may hold {} rows, and a rank takes at most {} at once; lower per_device_train_batch_size",
        micro_batch, limits.sequences, kLargestBatch);
  }
  limits.source_tokens = most_tokens(&ExampleShape::source);
  limits.target_tokens = most_tokens(&ExampleShape::inputs);
  for (const ExampleShape& example : examples)
    limits.longest = std::max<int64_t>({limits.longest, example.source, example.inputs});
  return limits;
}

BatchLimits limits_by_tokens(Shapes examples, const TrainingSettings& settings) {
  BatchLimits limits = limits_by_rows(examples, settings.micro_batch);
  limits.sequences = std::min(most_of_packs(examples, most_packs_of_a_pass(settings), &Pack::size), kLargestBatch);
  // A sum of so many lengths is seldom three deviations above its mean.
  const auto narrow = [&](int64_t& tokens, int32_t ExampleShape::*part) {
    double sum = 0;
    double squares = 0;
    double longest = 0;
    for_each_pack(examples, [&](const Pack& pack) {
      const auto length = static_cast<double>(tokens_in(examples, pack, part));
      sum += length;
      squares += length * length;
      longest = std::max(longest, length);
    });
    const auto count = static_cast<double>(count_packs(examples));
    const auto rows = static_cast<double>(settings.micro_batch);
    const double variance = std::max(squares / count - sum / count * (sum / count), 0.0);
    const double usual = rows * sum / count + 3 * std::sqrt(rows * variance);
    tokens = std::min(tokens, static_cast<int64_t>(std::ceil(std::max(usual, longest))));
  };
  narrow(limits.source_tokens, &ExampleShape::source);
  narrow(limits.target_tokens, &ExampleShape::inputs);
  return limits;
}

std::vector<RowIndices> deal_by_tokens(const std::vector<Example>& examples, const RowIndices& rows,
                                       const PassRules& rules, const Placement& placement) {
  const BatchLimits& limits = rules.limits;
  std::vector<Load> bundles = find_bundles(examples, rows, rules, placement.size);
  std::ranges::stable_sort(bundles, std::greater<>(), &Load::work);
  Load all;
  for (const Load& bundle : bundles) all.add(bundle);
  const auto rounds_for = [&](int64_t total, int64_t most) {
    return ceil_div(total, std::max<int64_t>(most, 1) * placement.size);
  };
  int64_t rounds = std::max(
      {rounds_for(all.targets, limits.target_tokens), rounds_for(all.sources, limits.source_tokens), int64_t{1}});

  std::vector<Load> passes;  // rank after rank, for each round
  while (passes.empty()) {
    passes = fill_passes(bundles, rounds * placement.size, limits);
    rounds += 1 + rounds / 16;
  }
  // Passes of like work run together, since ranks wait for each other's gathers.
  std::ranges::stable_sort(passes, std::greater<>(), &Load::work);

  std::vector<RowIndices> own;
  for (size_t pass = placement.rank; pass < passes.size(); pass += placement.size)
    own.push_back(std::move(passes[pass].places));
  return own;
}

}  // namespace partita
