#pragma once

#include <memory>

#include "core/device.h"

namespace partita {

// Makes one of a device's streams wait for all that another has been given so far.
class StreamOrder {
 public:
  explicit StreamOrder(Device& device) : device_(device), reached_(device.make_event()) {}

  void order(Stream& first, Stream& second) {
    first.record(*reached_);
    second.wait(*reached_);
  }
  void transfer_after_compute() { order(device_.compute(), device_.transfer()); }
  void compute_after_transfer() { order(device_.transfer(), device_.compute()); }

 private:
  Device& device_;
  std::unique_ptr<Event> reached_;
};

}  // namespace partita
