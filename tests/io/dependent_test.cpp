#include <gtest/gtest.h>

#include <csignal>
#include <optional>
#include <thread>

#include "core/error.h"
#include "io/process.h"

namespace partita {
namespace {

TEST(Dependent, IsInterruptedWhenItsOwnerEnds) {
  const pid_t process = Dependent({{"sleep", "60"}}, std::nullopt).process();
  EXPECT_EQ(wait_for_process(process), 128 + SIGINT);
}

TEST(Dependent, IsNotSignalledWhenAThreadEnds) {
  std::optional<Dependent> dependent;
  std::thread([&] { dependent.emplace(Command{{"sleep", "0.3"}}, std::nullopt); }).join();
  EXPECT_EQ(dependent ? wait_for_process(dependent->process()) : -1, 0);
}

TEST(Dependent, AMissingProgramIsRefused) { EXPECT_THROW(Dependent({{"/no/such/program"}}, std::nullopt), InputError); }

}  // namespace
}  // namespace partita
