#pragma once

#include <string>
#include <vector>

#include "io/json.h"

namespace partita {

// Named values for the log, such as the entropy. A line has the mean of those that came since the line before.
class Measures {
 public:
  // A value that is NaN does not count.
  void add(const std::string& name, double value) { add({name, value, 1}); }
  // The line has the largest instead.
  void add_extreme(const std::string& name, double value) { add({name, value, 1, /*is_extreme=*/true}); }
  void add(const Measures& other);

  // Null for a name without a value.
  Json summary() const;

  // For a checkpoint.
  Json state() const;
  static Measures restored(const Json& state);

 private:
  struct Entry {
    std::string name;
    double sum = 0;
    int64_t count = 0;
    bool is_extreme = false;
  };

  void add(const Entry& entry);

  std::vector<Entry> entries_;
};

}  // namespace partita
