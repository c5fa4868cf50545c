#include "comm/world.h"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>

#include "comm/rank_log.h"
#include "comm/watchdog.h"
#include "core/host_limits.h"

namespace partita {
namespace {

class SoloWorld final : public World {
 public:
  Placement placement() const override { return {}; }
  std::vector<std::string> all_gather_bytes(const std::string& value) override { return {value}; }
  int64_t maximum(int64_t value) override { return value; }
  void set_timeout(double seconds) override {
    // Never destroyed, since a program's forked child could not join its thread.
    static auto* const watchdog = new Watchdog(0, /*answers_launcher=*/false, [](const std::string& message) {
      print_error(message);
      std::_Exit(1);
    });
    watchdog->with_detector([&](HangDetector& detector) { detector.set_timeout(seconds); });
  }
  [[noreturn]] void abort(const std::string& message) override {
    print_error(message);
    std::fflush(stdout);
    std::_Exit(1);
  }
};

}  // namespace

std::unique_ptr<World> make_solo_world() { return std::make_unique<SoloWorld>(); }

void log_error(const std::string& message) { log_for_rank("error: " + message); }

void print_error(const std::string& message) {
  fmt::print(stderr, "partita: error: {}\n", as_message(message));
  log_error(message);
}

std::string name_rank(const Placement& placement) {
  if (!placement.spans_hosts()) return fmt::format("rank {}", placement.rank);
  return fmt::format("rank {} on {}", placement.rank, host_name());
}

}  // namespace partita
