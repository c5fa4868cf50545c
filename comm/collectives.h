#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace partita {

// One tensor of an all-gather. Rank r's shard lands at whole + r * shard_bytes. It may lie there already.
struct GatherPart {
  const std::byte* shard = nullptr;
  std::byte* whole = nullptr;
  int64_t shard_bytes = 0;
};

// One tensor of a reduce-scatter. Rank r's shard becomes the sum over the ranks of the `count` values at whole + r *
// count. The shard may be those very values.
struct ReducePart {
  const float* whole = nullptr;
  float* shard = nullptr;
  int64_t count = 0;
};

// An all-to-all. Each rank sends `bytes` to every rank: to rank r, those at sent + r * stride. Rank r's land at
// received + r * bytes. With a stride of 0 it is an all-gather, and `sent` is this rank's place in `received`.
struct Exchange {
  const std::byte* sent = nullptr;
  int64_t stride = 0;
  std::byte* received = nullptr;
  int64_t bytes = 0;
};

// Divides ranks into parts: every `step`th one together, or else runs of `step` neighbours.
struct RankSplit {
  int step = 1;
  bool in_runs = false;

  int part_of(int rank) const { return in_runs ? rank / step : rank % step; }
  int place_of(int rank) const { return in_runs ? rank % step : rank / step; }
  int size_among(int ranks) const { return in_runs ? step : ranks / step; }
  auto operator<=>(const RankSplit&) const = default;  // NOLINT(modernize-use-nullptr)
};

// Collectives on device memory, through NCCL on GPUs and MPI on CPUs; partition/ calls them. They are enqueued on the
// device's transfer stream, so their memory must stay valid until that stream has run them. Every rank makes the same
// calls in the same order. Their ranks are numbered as Placement::shard says. Values on the host go through World.
class Collectives {
 public:
  virtual ~Collectives() = default;
  virtual void all_gather(std::vector<GatherPart> parts) = 0;
  virtual void reduce_scatter(std::vector<ReducePart> parts) = 0;
  // An all-to-all of small messages that compute is waiting for, as in in-place decoding.
  virtual void exchange(const Exchange& exchange) = 0;
  // Follows a decode step's last exchange. Until then, the rank may count as waiting for the others.
  virtual void end_exchanges() {}

  // Only this rank and `partner` call it, and each gets the other's `bytes`. It shows the speed of their one link.
  virtual void swap_with(int partner, const std::byte* sent, std::byte* received, int64_t bytes) = 0;

  // Collective. The collectives of this rank's part, in the same order and on the same stream.
  virtual std::unique_ptr<Collectives> split(RankSplit how) = 0;

  // Names what the next calls move, for the message that ends a job which is stuck in one.
  Collectives& of(std::string_view unit) {
    unit_ = unit;
    return *this;
  }

 protected:
  const std::string& unit() const { return unit_; }

 private:
  std::string unit_;
};

}  // namespace partita
