#pragma once

#include <utility>
#include <vector>

#include "comm/world.h"

namespace partita {

// A value for each of some rows, of which each rank finds a part.
template <typename T>
class ByPlace {
 public:
  void add(int64_t place, T value) { own_.emplace_back(place, std::move(value)); }

  // Collective. Every rank gets all `count` of them.
  std::vector<T> gather(World& world, size_t count) {
    std::vector<T> all(count);
    for (auto& part : world.all_gather(std::exchange(own_, {}))) {
      for (auto& [place, value] : part) all.at(place) = std::move(value);
    }
    return all;
  }

 private:
  std::vector<std::pair<int64_t, T>> own_;
};

}  // namespace partita
