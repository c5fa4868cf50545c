#include "runtime/training/measures.h"

#include <algorithm>
#include <cmath>

namespace partita {

void Measures::add(const Entry& entry) {
  const auto found = std::ranges::find(entries_, entry.name, &Entry::name);
  Entry& own = found != entries_.end() ? *found : entries_.emplace_back(Entry{entry.name, 0, 0, entry.is_extreme});
  if (!std::isfinite(entry.sum)) return;
  own.sum = own.is_extreme && own.count > 0 ? std::max(own.sum, entry.sum) : own.sum + entry.sum;
  own.count += entry.count;
}

void Measures::add(const Measures& other) {
  for (const Entry& entry : other.entries_) add(entry);
}

Json Measures::summary() const {
  Json values = Json::object();
  for (const auto& [name, sum, count, is_extreme] : entries_)
    values[name] = count == 0 ? Json() : Json(is_extreme ? sum : sum / static_cast<double>(count));
  return values;
}

Json Measures::state() const {
  Json state = Json::array();
  for (const auto& [name, sum, count, is_extreme] : entries_) state.push_back({name, sum, count, is_extreme});
  return state;
}

Measures Measures::restored(const Json& state) {
  Measures measures;
  for (const Json& entry : state) measures.add({entry.at(0), entry.at(1), entry.at(2), entry.at(3)});
  return measures;
}

}  // namespace partita
