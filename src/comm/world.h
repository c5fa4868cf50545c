#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace partita {

struct Placement {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // among the ranks of this host
  int local_size = 1;
};

// The ranks of a job, and the blocking exchanges by which they agree on small host values.
class World {
 public:
  virtual ~World() = default;

  virtual Placement placement() const = 0;
  // Every rank's value, in rank order.
  virtual std::vector<std::string> all_gather(const std::string& value) = 0;
  virtual int64_t maximum(int64_t value) = 0;
  // Ends every rank with exit status 1, whatever they are doing. Only the first rank's message is printed.
  [[noreturn]] virtual void abort(const std::string& message) = 0;

  int64_t minimum(int64_t value) { return -maximum(-value); }
  bool is_root() const { return placement().rank == 0; }
};

// One rank, without MPI.
std::unique_ptr<World> make_solo_world();

// The one form in which errors reach standard error.
void print_error(const std::string& message);

}  // namespace partita
