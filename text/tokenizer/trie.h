#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace partita {

// A fixed map from byte strings to non-negative values, searched by prefix.
class Trie {
 public:
  using Entry = std::pair<std::string_view, int32_t>;

  // Of equal keys, the largest value stays. An empty key never matches.
  explicit Trie(std::vector<Entry> entries = {});

  // Calls visit(key size, value) for each key that starts `text`, shortest first.
  template <typename Visit>
  void for_each_prefix(std::string_view text, Visit visit) const {
    const Node* node = nodes_.data();
    for (size_t size = 0; size < text.size();) {
      const size_t child = std::string_view(labels_.data() + node->first_child, node->children).find(text[size++]);
      if (child == std::string_view::npos) return;
      node = &nodes_[node->first_child + child];
      if (node->value >= 0) visit(size, node->value);
    }
  }

  std::optional<int32_t> find(std::string_view key) const {
    std::optional<int32_t> found;
    for_each_prefix(key, [&](size_t size, int32_t value) {
      if (size == key.size()) found = value;
    });
    return found;
  }

 private:
  struct Node {
    uint32_t first_child = 0;
    uint32_t children = 0;
    int32_t value = -1;
  };

  std::vector<Node> nodes_;  // breadth first, so that siblings are adjacent
  std::string labels_;       // the byte that leads to each node
};

}  // namespace partita
