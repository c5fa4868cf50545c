#include "runtime/generation/attention_division.h"

#include <algorithm>
#include <numeric>

namespace partita {
namespace {

constexpr int32_t kSegment = AttentionWork::kSegmentKeys;

// An item with all of its tokens' keys, before any split.
struct WholeItem {
  AttentionItem item;
  int32_t shared_keys;
};

std::vector<WholeItem> cut_into_items(std::span<const TokenRun> runs, int32_t item_tokens) {
  std::vector<WholeItem> wholes;
  int32_t token = 0;
  for (const TokenRun& run : runs) {
    const bool is_cross = run.source_keys > 0;
    for (int32_t done = 0; done < run.tokens;) {
      // The samples of a source need its keys only once.
      AttentionItem* last = wholes.empty() ? nullptr : &wholes.back().item;
      const bool joins = is_cross && last != nullptr && last->tokens < item_tokens &&
                         last->end_key == run.source_keys && run.shared_keys >= run.source_keys;
      const int32_t count = std::min(run.tokens - done, item_tokens - (joins ? last->tokens : 0));
      if (joins) {
        last->tokens += count;
      } else {
        const int32_t first = is_cross ? 0 : run.position + done;
        const int32_t end = is_cross ? run.source_keys : first + count;
        wholes.push_back({{token, count, first, is_cross ? 0 : end - 1, run.table_row, 0, end},
                          is_cross || done > 0 ? 0 : run.shared_keys});
      }
      done += count;
      token += count;
    }
  }
  return wholes;
}

class Divider {
 public:
  Divider(const std::vector<WholeItem>& wholes, int64_t sampled, const DivisionLimits& limits)
      : limits_(limits), partials_left_(limits.partials), parts_(sampled + 1) {
    int64_t keys = 0;
    int64_t most_keys = 0;
    for (const WholeItem& whole : wholes) {
      keys += whole.item.end_key;
      most_keys = std::max<int64_t>(most_keys, whole.item.end_key);
    }
    // What each block would get if the work were spread evenly. If an item has much more, parts get half of that.
    const int64_t share = keys / std::max<int64_t>(limits.parallel_items, 1);
    longest_ = static_cast<int32_t>(
        4 * most_keys <= 5 * share ? 2 * kLongestRow
                                   : std::clamp<int64_t>(share / 2 / kSegment * kSegment, kSegment, 2 * kLongestRow));

    std::span<const WholeItem> rest = wholes;
    const auto may_split = [&](const WholeItem& whole) {
      return limits.parallel_items > 0 && whole.item.first_token + whole.item.tokens <= sampled;
    };
    const auto splittable = std::ranges::partition_point(wholes, may_split) - wholes.begin();
    for (std::span<const WholeItem> some = rest.first(splittable); !some.empty();) {
      const size_t shared = add_sharing(some);
      if (shared == 0) add_alone(some.front().item);
      some = some.subspan(std::max<size_t>(shared, 1));
    }
    for (const WholeItem& whole : rest.subspan(splittable)) items_.push_back(whole.item);
  }

  AttentionDivision finish() && {
    std::ranges::stable_sort(items_, std::greater<>(),
                             [](const AttentionItem& item) { return item.end_key - item.first_key; });
    std::exclusive_scan(parts_.begin(), parts_.end(), parts_.begin(), 0);
    AttentionShape shape{std::ssize(items_), parts_.back() > 0 ? std::ssize(parts_) - 1 : 0};
    for (const AttentionItem& item : items_) {
      shape.keys_read += item.end_key - item.first_key;
      shape.scores += int64_t{item.tokens} * (item.end_key - item.first_key);
    }
    return {std::move(items_), std::move(parts_), shape};
  }

 private:
  // A first part may be long, and the later ones are a segment each.
  int32_t end_of_part(int32_t first, int32_t end) const {
    return std::min(end, first == 0 ? longest_ : first + kSegment);
  }
  int32_t count_parts(int32_t first, int32_t end) const {
    return 1 + static_cast<int32_t>(ceil_div(end - end_of_part(first, end), kSegment));
  }

  void add_parts(AttentionItem item, int32_t first, int32_t end) {
    item.part = parts_[item.first_token];
    for (item.first_key = first; item.first_key < end; item.first_key = item.end_key, ++item.part) {
      item.end_key = end_of_part(item.first_key, end);
      items_.push_back(item);
      partials_left_ -= item.tokens;
    }
    std::fill_n(parts_.begin() + item.first_token, item.tokens, item.part);
  }

  // A split must save more than the merge costs.
  void add_alone(const AttentionItem& item) {
    const bool splits =
        item.end_key > longest_ + kSegment / 2 && int64_t{item.tokens} * count_parts(0, item.end_key) <= partials_left_;
    splits ? add_parts(item, 0, item.end_key) : items_.push_back(item);
  }

  // Gives the first few items one item for their common prefix, if that pays. Returns how many they are.
  size_t add_sharing(std::span<const WholeItem> wholes) {
    int32_t count = 1;
    int32_t prefix = wholes.front().item.tokens == 1 ? wholes.front().item.end_key : 0;
    for (; count < std::min<int64_t>(std::ssize(wholes), limits_.item_tokens); ++count) {
      const int32_t shorter = std::min(prefix, wholes[count].shared_keys / kSegment * kSegment);
      if (shorter == 0 || int64_t{count} * shorter < int64_t{count - 1} * prefix) break;
      prefix = shorter;
    }
    if (count == 1) return 0;

    wholes = wholes.first(count);
    AttentionItem shared = wholes.front().item;
    shared.tokens = count;
    int64_t partials = 0;
    int64_t own_keys = 0;
    for (const auto& [item, shared_keys] : wholes) {
      shared.least_position = std::min(shared.least_position, item.least_position);
      shared.greatest_position = std::max(shared.greatest_position, item.greatest_position);
      partials += count_parts(0, prefix) + count_parts(prefix, item.end_key);
      own_keys += item.end_key - prefix;
    }
    if (partials > partials_left_ || int64_t{count - 1} * prefix < own_keys / 8) return 0;
    add_parts(shared, 0, prefix);
    for (const WholeItem& whole : wholes) add_parts(whole.item, prefix, whole.item.end_key);
    return wholes.size();
  }

  DivisionLimits limits_;
  int32_t longest_ = 0;
  int64_t partials_left_;
  std::vector<AttentionItem> items_;
  std::vector<int32_t> parts_;  // of each token
};

}  // namespace

AttentionDivision divide_attention(std::span<const TokenRun> runs, int64_t sampled, const DivisionLimits& limits) {
  return Divider(cut_into_items(runs, limits.item_tokens), sampled, limits).finish();
}

}  // namespace partita
