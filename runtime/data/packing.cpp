#include "runtime/data/packing.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "core/random.h"

namespace partita {
namespace {

// TRL packs each batch of Dataset.map by itself.
constexpr int64_t kRowsPackedTogether = 1000;

// Replaces each group of examples that are packed together by what `change` makes of it.
void change_groups(std::vector<Example>& examples, int64_t parts,
                   const std::function<void(std::vector<Example>&)>& change) {
  std::vector<Example> all = std::exchange(examples, {});
  const int64_t rows = std::ssize(all);
  auto next = all.begin();
  for (int64_t part = 0; part < std::min(parts, rows); ++part) {
    const auto end = next + rows / parts + (part < rows % parts ? 1 : 0);
    while (next != end) {
      const auto first = std::exchange(next, next + std::min(kRowsPackedTogether, end - next));
      std::vector<Example> group(std::make_move_iterator(first), std::make_move_iterator(next));
      change(group);
      std::ranges::move(group, std::back_inserter(examples));
    }
  }
}

void divide_group(std::vector<Example>& group, const Packing& packing) {
  if (packing.strategy == Packing::Strategy::best_fit) return;
  for (const Example& row : std::exchange(group, {})) {
    for (size_t token = 0; token < row.inputs.size(); ++token) {
      const bool starts_piece = token == 0 && packing.strategy != Packing::Strategy::wrapped;
      if (starts_piece || group.empty() || std::ssize(group.back().inputs) == packing.length) {
        group.push_back({.source_index = row.source_index});
      }
      group.back().inputs.push_back(row.inputs[token]);
      group.back().labels.push_back(row.labels[token]);
    }
  }
}

// Best fit, decreasing: each row, longest first, joins the pack that it leaves the least room in.
void fit_group(std::vector<Example>& group, int64_t length) {
  std::ranges::stable_sort(group, std::greater<>(), [](const Example& row) { return row.inputs.size(); });
  std::vector<std::vector<Example>> packs;
  std::multimap<int64_t, size_t> by_room;  // of equals, the one that has had that room longest comes first
  for (Example& row : std::exchange(group, {})) {
    const int64_t tokens = std::ssize(row.inputs);
    if (tokens == 0) continue;
    auto best = by_room.lower_bound(tokens);
    if (best == by_room.end()) {
      best = by_room.emplace(length, packs.size());
      packs.emplace_back();
    }
    const auto [room, pack] = *best;
    by_room.erase(best);
    by_room.emplace(room - tokens, pack);
    row.joins_pack = !packs[pack].empty();
    packs[pack].push_back(std::move(row));
  }
  for (std::vector<Example>& pack : packs) std::ranges::move(pack, std::back_inserter(group));
}

}  // namespace

std::vector<Pack> find_packs(const std::vector<Example>& examples) { return find_packs(examples, all_rows(examples)); }

std::vector<Pack> find_packs(const std::vector<Example>& examples, const RowIndices& rows) {
  std::vector<Pack> packs;
  for (int64_t place = 0; place < std::ssize(rows); ++place) {
    if (!examples[rows[place]].joins_pack) packs.push_back({place});
    ++packs.back().size;
  }
  return packs;
}

int64_t count_packs(const std::vector<Example>& examples) {
  return std::ranges::count(examples, false, &Example::joins_pack);
}

int64_t tokens_in(const std::vector<Example>& examples, const Pack& pack, TokenIds Example::*part) {
  int64_t tokens = 0;
  for (const Example& example : std::span(examples).subspan(pack.first, pack.size)) tokens += std::ssize(example.*part);
  return tokens;
}

void divide_rows(std::vector<Example>& examples, const Packing& packing) {
  change_groups(examples, packing.parts, [&](std::vector<Example>& group) { divide_group(group, packing); });
}

void pack_rows(std::vector<Example>& examples, const Packing& packing) {
  change_groups(examples, packing.parts, [&](std::vector<Example>& group) {
    divide_group(group, packing);
    if (packing.strategy != Packing::Strategy::wrapped) fit_group(group, packing.length);
  });
}

void shuffle_packs(std::vector<Example>& examples, uint64_t stream) {
  const std::vector<Pack> packs = find_packs(examples);
  std::vector<Example> before = std::exchange(examples, {});
  for (const int64_t index : shuffled_indices(std::ssize(packs), stream)) {
    std::ranges::move(std::span(before).subspan(packs[index].first, packs[index].size), std::back_inserter(examples));
  }
}

RowIndices shuffled_indices(int64_t count, uint64_t stream) {
  RowIndices order(count);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random_bits(stream, i) % (i + 1)]);
  return order;
}

}  // namespace partita
