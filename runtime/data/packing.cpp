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

Pack pack_at(Shapes examples, int64_t first) {
  Pack pack{first, 1};
  while (first + pack.size < std::ssize(examples) && examples[first + pack.size].joins_pack != 0) ++pack.size;
  return pack;
}

std::vector<Pack> find_packs(const std::vector<Example>& examples, const RowIndices& rows) {
  std::vector<Pack> packs;
  for (int64_t place = 0; place < std::ssize(rows); ++place) {
    if (!examples[rows[place]].joins_pack) packs.push_back({place});
    ++packs.back().size;
  }
  return packs;
}

int64_t count_packs(Shapes examples) { return std::ranges::count(examples, 0, &ExampleShape::joins_pack); }

int64_t tokens_in(Shapes examples, const Pack& pack, int32_t ExampleShape::*part) {
  int64_t tokens = 0;
  for (const ExampleShape& example : examples.subspan(pack.first, pack.size)) tokens += example.*part;
  return tokens;
}

std::vector<Pack> groups_to_pack(int64_t rows, int64_t parts) {
  std::vector<Pack> groups;
  for (int64_t part = 0, next = 0; part < std::min(parts, rows); ++part) {
    const int64_t end = next + rows / parts + (part < rows % parts ? 1 : 0);
    for (; next < end; next += groups.back().size) groups.push_back({next, std::min(kRowsPackedTogether, end - next)});
  }
  return groups;
}

void divide_rows(std::vector<Example>& group, const Packing& packing) {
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

void pack_rows(std::vector<Example>& group, const Packing& packing) {
  divide_rows(group, packing);
  if (packing.strategy != Packing::Strategy::wrapped) fit_group(group, packing.length);
}

RowIndices pack_starts(Shapes examples, std::optional<uint64_t> stream) {
  RowIndices starts;
  starts.reserve(count_packs(examples));
  for_each_pack(examples, [&](const Pack& pack) { starts.push_back(pack.first); });
  for (size_t i = 1; stream && i < starts.size(); ++i) std::swap(starts[i], starts[random_bits(*stream, i) % (i + 1)]);
  return starts;
}

RowIndices members_of(Shapes examples, std::span<const int64_t> starts) {
  RowIndices rows;
  for (const int64_t first : starts) {
    for (int64_t member = 0, size = pack_at(examples, first).size; member < size; ++member)
      rows.push_back(first + member);
  }
  return rows;
}

}  // namespace partita
