#include "text/tokenizer/trie.h"

#include <algorithm>

namespace partita {

Trie::Trie(std::vector<Entry> entries) : nodes_(1), labels_(1, '\0') {
  std::sort(entries.begin(), entries.end());
  // For each node, the entries that share its `depth` bytes.
  struct Range {
    size_t begin, end, depth;
  };
  std::vector<Range> ranges = {{0, entries.size(), 0}};
  for (size_t node = 0; node < nodes_.size(); ++node) {
    auto [next, end, depth] = ranges[node];
    while (next < end && entries[next].first.size() == depth) nodes_[node].value = entries[next++].second;
    nodes_[node].first_child = nodes_.size();
    while (next < end) {
      const size_t begin = next;
      const char label = entries[begin].first[depth];
      while (next < end && entries[next].first[depth] == label) ++next;
      ranges.push_back({begin, next, depth + 1});
      labels_ += label;
      nodes_.emplace_back();
      ++nodes_[node].children;
    }
  }
}

}  // namespace partita
