#include "comm/world.h"

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace partita {
namespace {

class SoloWorld final : public World {
 public:
  Placement placement() const override { return {}; }
  std::vector<std::string> all_gather(const std::string& value) override { return {value}; }
  int64_t maximum(int64_t value) override { return value; }
  [[noreturn]] void abort(const std::string& message) override {
    print_error(message);
    std::fflush(stdout);
    std::_Exit(1);
  }
};

}  // namespace

std::unique_ptr<World> make_solo_world() { return std::make_unique<SoloWorld>(); }

void print_error(const std::string& message) { fmt::print(stderr, "partita: error: {}\n", message); }

void check_together(World& world, const std::function<void()>& check) {
  std::string objection;
  try {
    check();
  } catch (const InputError& error) {
    objection = error.what();
  } catch (const std::filesystem::filesystem_error& error) {
    objection = fmt::format("cannot use {}: {}", error.path1().string(), error.code().message());
  }
  for (const std::string& message : world.all_gather(objection)) {
    if (!message.empty()) throw Refusal("{}", message);
  }
}

}  // namespace partita
