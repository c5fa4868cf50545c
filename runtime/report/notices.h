#pragma once

#include <set>
#include <string>
#include <vector>

#include "comm/world.h"
#include "runtime/data/dataset.h"

namespace partita {

void print_note(const std::string& text);
// Empty if there are none.
std::string describe_no_effect(const std::vector<std::string>& keys);

// What a run tells its user about how it has read the job. Rank 0 prints each note once, and every rank logs it.
class Notices {
 public:
  explicit Notices(World& world) : world_(world) {}

  void add(const std::string& text);
  void add_all(const std::vector<std::string>& texts) {
    for (const std::string& text : texts) add(text);
  }
  void add_rows(const DataFacts& data, std::string_view kind = "");

 private:
  World& world_;
  std::set<std::string> given_;
};

}  // namespace partita
