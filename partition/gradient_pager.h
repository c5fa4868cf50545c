#pragma once

#include <array>
#include <optional>
#include <vector>

#include "partition/layout.h"
#include "partition/tier_copier.h"

namespace partita {

// Keeps the gradient sums of offloaded units on the host or a disk, and lends each unit a window of device memory while
// backward adds to it. Only Gradients uses it. A turn is backward's work on one unit, up to its finish; turns count
// from 0 in each optimizer step.
class GradientPager {
 public:
  GradientPager(Device& device, const Layout& layout, Disk* disk);

  static TierBytes bytes_needed(const Layout& layout);

  // Starts an optimizer step, in which no unit has sums yet.
  void begin();
  // Starts copying the unit's sums, if it has any, into the window of `turn`. The unit's last turn, and the window's,
  // must have been released.
  void prefetch(int64_t turn, UnitId unit);
  // Prefetches unless that is done, and makes compute wait for the window. Points the unit's entries of `sums`, which
  // is indexed by parameter, at the window.
  void claim(int64_t turn, UnitId unit, std::vector<Tensor>& sums);
  // Starts copying the window of `turn` out, after the compute enqueued so far.
  void release(int64_t turn);
  // Makes compute wait until every released window is copied out.
  void complete();

  // A parameter's sum where it is kept: fp32 [Layout::gradient_rows, cols].
  const TieredTensor& stored(ParameterId id) const { return memory_.kept[id]; }

 private:
  static constexpr size_t kWindows = 3;

  struct Memory {
    std::vector<TieredTensor> kept;                     // by parameter
    std::array<std::vector<Tensor>, kWindows> windows;  // by parameter; a window's units overlie each other
  };

  struct Window {
    std::unique_ptr<Event> filled;
    std::optional<UnitId> unit;
    int64_t turn = -1;
  };

  static Memory take_memory(TieredArena& arena, const Layout& layout);
  std::vector<TierCopy> copies_of(int64_t turn, UnitId unit) const;

  Device& device_;
  const Layout& layout_;
  Memory memory_;
  TieredArena arena_;
  std::array<Window, kWindows> windows_;
  std::vector<std::unique_ptr<Event>> released_;  // by unit, like the next
  std::vector<bool> has_sums_;
  CopyStream inbound_;
  CopyStream outbound_;
  StreamOrder order_;
};

}  // namespace partita
