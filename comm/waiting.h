#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <string_view>

#include "core/progress.h"

// Where this rank stands among the collectives, for the message that ends a job which would hang.
namespace partita {

// While it lives, this rank waits for the others. Any thread may hold one.
class Waiting {
 public:
  // A device's wait counts as the oldest, since the host runs ahead of it.
  enum class Who { host, device };

  // As "the all-gather", and the unit whose values it moves, if any.
  explicit Waiting(const char* collective, std::string_view unit = {}, Who who = Who::host);
  ~Waiting();
  Waiting(const Waiting&) = delete;
  Waiting& operator=(const Waiting&) = delete;

  struct Entry {
    int64_t number = 0;
    const char* collective = nullptr;
    std::string unit;
  };

 private:
  Polling polling_;
  std::list<Entry>::iterator entry_;
};

struct Whereabouts {
  int64_t wait = 0;               // tells the oldest open wait from every other; 0 if there is none
  std::string place;              // as "in the all-gather of decoder.block.3"
  bool is_between_calls = false;  // the program is outside Partita
};

Whereabouts own_whereabouts();

}  // namespace partita
