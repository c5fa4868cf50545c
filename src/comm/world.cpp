#include "comm/world.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "comm/rank_log.h"
#include "comm/watchdog.h"

namespace partita {
namespace {

class SoloWorld final : public World {
 public:
  Placement placement() const override { return {}; }
  std::vector<std::string> all_gather(const std::string& value) override { return {value}; }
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
  utsname system{};
  uname(&system);
  return fmt::format("rank {} on {}", placement.rank, system.nodename);
}

void check_together(World& world, const std::function<void()>& check) {
  std::string objection;
  try {
    check();
  } catch (const InputError& error) {
    objection = error.what();
  } catch (const std::filesystem::filesystem_error& error) {
    objection = fmt::format("cannot use {}: {}", error.path1().string(), error.code().message());
  }
  const std::vector<std::string> all = world.all_gather(objection);
  const auto first = std::find_if(all.begin(), all.end(), [](const std::string& each) { return !each.empty(); });
  if (first == all.end()) return;
  if (!world.placement().spans_hosts() || std::count(all.begin(), all.end(), *first) == std::ssize(all)) {
    throw Refusal("{}", *first);
  }
  throw Refusal("{}: {}", world.all_gather(name_rank(world.placement()))[first - all.begin()], *first);
}

}  // namespace partita
