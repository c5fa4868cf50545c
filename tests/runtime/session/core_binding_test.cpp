#include "runtime/session/core_binding.h"

#include <gtest/gtest.h>

namespace partita {
namespace {

// Two sockets of 8 cores, each with a second thread.
constexpr const char* kAllCores = "0-31";
constexpr const char* kFirstSocket = "0-7,16-23";
constexpr const char* kSecondSocket = "8-15,24-31";

TEST(NearCores, EachRankKeepsToItsGpusSocket) {
  const std::vector<std::string> near{kSecondSocket, kFirstSocket, kFirstSocket};
  EXPECT_EQ(choose_near_cores(kAllCores, near, 0), kSecondSocket);
  EXPECT_EQ(choose_near_cores(kAllCores, near, 2), kFirstSocket);
}

TEST(NearCores, NoRankLeavesWhatItWasGiven) {
  EXPECT_EQ(choose_near_cores("4-11", {kFirstSocket, kSecondSocket}, 1), "8-11");
  EXPECT_EQ(choose_near_cores("0-3", {kFirstSocket, kSecondSocket}, 1), "0-3");
}

TEST(NearCores, NoCoreIsLeftIdle) {
  EXPECT_EQ(choose_near_cores(kAllCores, {kFirstSocket, kFirstSocket}, 1), kAllCores);
}

TEST(NearCores, AnUnknownPlaceBindsNothing) {
  EXPECT_EQ(cores_near_device("ffff:ff:1f.0"), "");
  EXPECT_EQ(choose_near_cores(kAllCores, {kFirstSocket, kSecondSocket, ""}, 0), kAllCores);
  EXPECT_EQ(choose_near_cores("", {kFirstSocket}, 0), "");
}

}  // namespace
}  // namespace partita
