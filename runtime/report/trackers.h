#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/json.h"
#include "io/process.h"

namespace partita {

// Feeds wandb and MLflow through their own clients, in a Python process that never makes the job wait for a network.
// Nothing here throws: a tracker that fails is named in a notice, and then left out.
class Trackers {
 public:
  // `config` is the run's keys, without secrets.
  Trackers(const std::vector<std::string>& names, const std::optional<std::string>& run_name, const Json& config);
  // Gives the clients up to a minute to send what is left.
  ~Trackers();  // NOLINT(bugprone-exception-escape): only a lack of memory would throw
  Trackers(const Trackers&) = delete;
  Trackers& operator=(const Trackers&) = delete;

  // Only a line's numbers are sent, so no text of the data leaves the host.
  void add(const Json& line);

 private:
  // Returns whether a client still has work to do.
  bool ask(const Json& request);

  std::optional<Coprocess> process_;
};

}  // namespace partita
