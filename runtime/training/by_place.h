#pragma once

#include <utility>
#include <vector>

#include "comm/world.h"

namespace partita {

// A value for each of some rows, of which each rank finds a part.
template <typename T>
class ByPlace {
 public:
  void add(int64_t place, T value) {
    places_.push_back(place);
    values_.push_back(std::move(value));
  }

  // Collective. Every rank gets all `count` of them.
  std::vector<T> gather(World& world, size_t count) {
    std::vector<T> all(count);
    for (auto& [places, values] : world.all_gather(std::pair(std::exchange(places_, {}), std::exchange(values_, {})))) {
      for (size_t i = 0; i < places.size(); ++i) all.at(places[i]) = std::move(values[i]);
    }
    return all;
  }

 private:
  std::vector<int64_t> places_;
  std::vector<T> values_;
};

}  // namespace partita
