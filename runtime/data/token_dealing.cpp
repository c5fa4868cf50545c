#include "runtime/data/token_dealing.h"

#include <algorithm>
#include <functional>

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
  }
  bool has_room_for(const Load& other, const BatchLimits& limits) const {
    return std::ssize(places) + std::ssize(other.places) <= limits.sequences &&
           sources + other.sources <= limits.source_tokens && targets + other.targets <= limits.target_tokens &&
           unshared + other.unshared <= std::max(limits.unshared_tokens, limits.target_tokens);
  }
  int64_t tokens() const { return sources + targets; }

  RowIndices places;
  int64_t sources = 0;
  int64_t targets = 0;
  int64_t unshared = 0;
};

// Runs of packs that share a prompt. None has more than a rank's share of the packs, so that every rank gets work.
std::vector<Load> find_bundles(const std::vector<Example>& examples, const RowIndices& rows, const BatchLimits& limits,
                               bool shares_prompts, int ranks) {
  const auto prompt_at = [&](int64_t place) {
    const Example& example = examples[rows[place]];
    return sharable_prompt(example.source, example.inputs, example.labels);
  };
  const auto follows = [&](int64_t place) {
    return shares_prompts && place > 0 && std::ranges::equal(prompt_at(place), prompt_at(place - 1));
  };
  const auto load_of = [&](const Pack& pack, bool joins_bundle) {
    Load load;
    for (int64_t place = pack.first; place < pack.first + pack.size; ++place) {
      const Example& example = examples[rows[place]];
      Load row{{place}, std::ssize(example.source), std::ssize(example.inputs), std::ssize(example.inputs)};
      if ((joins_bundle || place > pack.first) && follows(place))
        (example.source.empty() ? row.targets : row.sources) -= std::ssize(prompt_at(place));
      load.add(row);
    }
    return load;
  };

  const std::vector<Pack> packs = find_packs(examples, rows);
  std::vector<Load> bundles;
  int64_t packs_left = 0;  // for the last bundle
  for (const Pack& pack : packs) {
    if (const Load joined = load_of(pack, /*joins_bundle=*/true);
        packs_left-- > 0 && follows(pack.first) && bundles.back().has_room_for(joined, limits)) {
      bundles.back().add(joined);
    } else {
      bundles.push_back(load_of(pack, /*joins_bundle=*/false));
      packs_left = ceil_div(std::ssize(packs), ranks) - 1;
    }
  }
  return bundles;
}

}  // namespace

// The longest bundle first, each into the emptiest pass that has room.
std::vector<RowIndices> deal_by_tokens(const std::vector<Example>& examples, const RowIndices& rows,
                                       const BatchLimits& limits, bool shares_prompts, const Placement& placement) {
  std::vector<Load> bundles = find_bundles(examples, rows, limits, shares_prompts, placement.size);
  std::ranges::stable_sort(bundles, std::greater<>(), &Load::tokens);
  int64_t targets = 0;
  for (const Load& bundle : bundles) targets += bundle.targets;
  const int64_t rounds = ceil_div(targets, std::max<int64_t>(limits.target_tokens, 1) * placement.size);

  std::vector<Load> passes(std::max<int64_t>(rounds, 1) * placement.size);  // rank after rank, for each round
  for (const Load& bundle : bundles) {
    Load* emptiest = nullptr;
    for (Load& pass : passes) {
      if (pass.has_room_for(bundle, limits) && (emptiest == nullptr || pass.tokens() < emptiest->tokens()))
        emptiest = &pass;
    }
    if (emptiest == nullptr) {
      passes.resize(passes.size() + placement.size);
      emptiest = &passes[passes.size() - placement.size];
    }
    emptiest->add(bundle);
  }

  std::vector<RowIndices> own;
  for (size_t pass = placement.rank; pass < passes.size(); pass += placement.size)
    own.push_back(std::move(passes[pass].places));
  return own;
}

}  // namespace partita
