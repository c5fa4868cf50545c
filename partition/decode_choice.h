#pragma once

#include <string>
#include <string_view>

#include "partition/layout.h"
#include "partition/planner.h"

// How a decode step reaches its weights. The choice changes rounding, so it rests on nominal speeds and never on
// measured ones.
namespace partita {

enum class DecodeStrategy { resident, streamed, in_place };

std::string_view name_of(DecodeStrategy strategy);

struct NominalSpeeds {
  double memory_bytes = 0;  // a second, like the next three
  double operations = 0;
  double link_bytes = 0;
  double message_seconds = 0;

  double offload_bytes = 0;  // a second, from the host

  static NominalSpeeds of(bool is_gpu, bool spans_hosts, DType dtype);
};

// Of one step's products and transfers.
struct DecodeCosts {
  double streamed_seconds = 0;
  int64_t gathered_bytes = 0;
  double in_place_seconds = 0;
  int64_t exchanged_bytes = 0;

  bool favors_in_place() const { return in_place_seconds < streamed_seconds; }
  std::string describe() const;
};

// `gathers` is the step's plan if it streams, and `rows` are one rank's. The result is the same on every rank.
DecodeCosts estimate_decoding(const Layout& layout, const Segment& step, const SegmentPlan& gathers, int64_t rows,
                              const NominalSpeeds& speeds);

// For a step on offloaded weights. With one slot, the link waits while a streamed unit computes.
double estimate_offloaded_step(const Layout& layout, const Plan& plan, size_t step, int64_t rows,
                               const NominalSpeeds& speeds);

}  // namespace partita
