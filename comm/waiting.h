#pragma once

#include <cstdint>
#include <list>
#include <string>
#include <string_view>

#include "core/progress.h"

// Where this rank stands among the collectives, for the message that ends a job which would hang.
namespace partita {

// Marks this rank as waiting for the others in a collective, for as long as it lives. Any thread may hold one.
class CollectiveWait {
 public:
  // A device's wait counts as the oldest, since the host runs ahead of it.
  enum class Who { host, device };

  // `collective` is a literal such as "the all-gather", and `unit` names the unit whose values it moves, if any.
  explicit CollectiveWait(const char* collective, std::string_view unit = {}, Who who = Who::host);
  ~CollectiveWait();
  CollectiveWait(const CollectiveWait&) = delete;
  CollectiveWait& operator=(const CollectiveWait&) = delete;

  struct Entry {
    int64_t number = 0;
    const char* collective = nullptr;
    std::string unit;
  };

 private:
  Polling polling_;
  std::list<Entry>::iterator entry_;
};

// Where this rank is now: in its oldest open CollectiveWait, or else in its own work.
struct Whereabouts {
  int64_t wait = 0;               // tells the oldest open wait from every other; 0 if there is none
  std::string place;              // as "in the all-gather of decoder.block.3"
  bool is_between_calls = false;  // the program is outside Partita
};

Whereabouts own_whereabouts();

}  // namespace partita
