#pragma once

#include <array>
#include <optional>
#include <vector>

#include "partition/layout.h"
#include "partition/mover.h"

namespace partita {

// Keeps the gradient sums of offloaded units, and lends each a window on the device while backward adds to it. A turn
// is the work on one unit up to its finish. Three windows take turns: one coming in, one in use, one going out.
class GradientPager {
 public:
  GradientPager(Device& device, const Layout& layout, Disk* disk);

  static TierBytes bytes_needed(const Layout& layout);

  // Forgets the sums.
  void begin();
  // Starts bringing in the unit's sums, if it has any. Both they and the window's last ones must have been released.
  void prefetch(int64_t turn, UnitId unit);
  // The same unless it was prefetched. Compute may then use the window, at which the unit's `sums` are pointed.
  void claim(int64_t turn, UnitId unit, std::vector<Tensor>& sums);
  // Sends the window out, after the compute so far.
  void release(int64_t turn);
  // Compute waits for all that was released.
  void complete();

  const Stored& stored(ParameterId id) const { return memory_.kept[id]; }

 private:
  static constexpr size_t kWindows = 3;

  struct Memory {
    std::vector<Stored> kept;                           // by parameter
    std::array<std::vector<Tensor>, kWindows> windows;  // by parameter; a window's units overlie each other
  };

  struct Window {
    std::unique_ptr<Event> filled;
    std::optional<UnitId> unit;
    int64_t turn = -1;
  };

  static Memory take_memory(TieredArena& arena, const Layout& layout);
  std::vector<Move> moves_of(int64_t turn, UnitId unit) const;

  Device& device_;
  const Layout& layout_;
  Memory memory_;
  TieredArena arena_;
  std::array<Window, kWindows> windows_;
  std::vector<std::unique_ptr<Event>> released_;  // by unit, like the next
  std::vector<bool> has_sums_;
  Lane inbound_;
  Lane outbound_;
  StreamOrder order_;
};

}  // namespace partita
