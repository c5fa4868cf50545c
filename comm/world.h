#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/packing.h"
#include "core/error.h"

namespace partita {

// This process's place in the job: RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE in torchrun's words.
struct Placement {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // among the ranks of this host
  int local_size = 1;
  int first_local_rank = 0;  // the lowest rank on this host, which tells hosts apart
  std::optional<int> host;   // its number, if all hosts have equally many ranks

  bool spans_hosts() const { return local_size != size; }
  // This rank's place in the order of shards, and so in Collectives. It goes through the hosts for each local rank in
  // turn. A host's ranks are thus evenly spaced, and each can keep a run of shards that includes its own.
  int shard() const { return host ? local_rank * (size / local_size) + *host : rank; }
};

// The job's process group, with blocking collectives on small host values; tensors go through Collectives. A method is
// collective unless its comment says otherwise: every rank calls it, in the same order. placement() and is_root() are
// local.
class World {
 public:
  virtual ~World() = default;

  virtual Placement placement() const = 0;
  // Every rank's value, in rank order. T is any type that comm/packing.h takes.
  template <typename T>
  std::vector<T> all_gather(T value) {
    std::string mine = pack(std::move(value));
    std::vector<std::string> parts = all_gather_bytes(std::exchange(mine, {}));
    std::vector<T> values;
    values.reserve(parts.size());
    for (std::string& part : parts) values.push_back(unpack<T>(std::move(part)));
    return values;
  }
  // Rank 0's value, on every rank.
  template <typename T>
  T broadcast(T value) {
    return std::move(all_gather(is_root() ? std::move(value) : T()).front());
  }
  // The ranks that give the same `color`, as a world that only exchanges values. This one must outlive it.
  virtual std::unique_ptr<World> split(int /*color*/) { throw Error("these ranks cannot be split into groups"); }
  // An all-reduce, on which minimum, barrier, any and all are built.
  virtual int64_t maximum(int64_t value) = 0;
  // Not collective. Sets how long the job may make no progress, or a rank be silent, before it is ended. A lone process
  // is not timed until this is called.
  virtual void set_timeout(double /*seconds*/) {}

  // Not collective. ask_root sends a question to rank 0, where a thread of its own calls the function given to
  // answer_with, whatever that rank is doing. The function must not block. Until it is given, answers are empty.
  using Answer = std::function<std::string(const std::string& question)>;
  virtual void answer_with(const Answer& /*answer*/) {}
  virtual std::string ask_root(const std::string& /*question*/) { return {}; }

  // Waits for every rank to come to its end, and then runs what was given to at_leaving, the latest first, under the
  // time-out. That may be collective. The world's destructor does this if nothing else has.
  virtual void leave() {}
  virtual void at_leaving(const std::function<void()>& /*close*/) {}

  // Not collective. Ends every rank with exit status 1, whatever they are doing. Only the first rank's message is
  // printed.
  [[noreturn]] virtual void abort(const std::string& message) = 0;

  int64_t minimum(int64_t value) { return -maximum(-value); }
  void barrier() { maximum(0); }
  bool is_root() const { return placement().rank == 0; }
  bool any(bool holds) { return maximum(holds ? 1 : 0) == 1; }
  bool all(bool holds) { return !any(!holds); }

 private:
  virtual std::vector<std::string> all_gather_bytes(const std::string& mine) = 0;
};

// A world of one rank, without MPI.
std::unique_ptr<World> make_solo_world();

// The one form in which errors reach standard error. They reach this rank's log too.
void print_error(const std::string& message);
void log_error(const std::string& message);

// "rank 3", and if the job spans hosts, "rank 3 on worker-1".
std::string name_rank(const Placement& placement);

// Input that every rank has refused. They all unwind together, and one prints the message.
class Refusal : public Error {
 public:
  using Error::Error;
};

}  // namespace partita
