#pragma once

#include <string>
#include <string_view>

#include "partition/layout.h"
#include "partition/planner.h"

// How a decode step reaches its weights: they stay gathered (resident), are gathered again in each step (streamed), or
// stay sharded while the activations travel (in place). Every rank must choose alike, so the choice rests on nominal
// speeds. It never changes a result. The memory plan makes it.
namespace partita {

enum class DecodeStrategy { resident, streamed, in_place };

std::string_view name_of(DecodeStrategy strategy);

// Typical speeds of a kind of hardware, for the estimates below.
struct NominalSpeeds {
  double memory_bytes = 0;  // a second, like the next three
  double operations = 0;
  double link_bytes = 0;
  double message_seconds = 0;

  double offload_bytes = 0;  // a second, from the host

  static NominalSpeeds of(bool is_gpu, bool spans_hosts, DType dtype);
};

// The estimated time and traffic of one decode step, under each of the two strategies for weights that do not fit.
struct DecodeCosts {
  double streamed_seconds = 0;
  int64_t gathered_bytes = 0;
  double in_place_seconds = 0;
  int64_t exchanged_bytes = 0;

  bool favors_in_place() const { return in_place_seconds < streamed_seconds; }
  std::string describe() const;
};

// `gathers` is the plan of the `decode` segment if it streams, and `rows` is the number of sequences on one rank. The
// result is the same on every rank.
DecodeCosts estimate_decoding(const Layout& layout, const Segment& decode, const SegmentPlan& gathers, int64_t rows,
                              const NominalSpeeds& speeds);

// The seconds for which one streamed decode step holds the link. `decode` is its segment's index in the plan. With one
// slot, the link waits while a streamed unit computes.
double estimate_link_time(const Layout& layout, const Plan& plan, size_t decode, int64_t rows,
                          const NominalSpeeds& speeds);
// The seconds of its matmuls.
double estimate_matmul_time(const Layout& layout, const Segment& decode, int64_t rows, const NominalSpeeds& speeds);

}  // namespace partita
