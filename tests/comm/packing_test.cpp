#include "comm/packing.h"

#include <gtest/gtest.h>

#include <limits>
#include <nlohmann/json.hpp>
#include <vector>

namespace partita {
namespace {

struct Reading {
  std::string name;
  std::variant<std::vector<float>, std::vector<int64_t>> values;

  bool operator==(const Reading&) const = default;
};

auto fields(Reading& reading) { return std::tie(reading.name, reading.values); }

template <typename T>
void expect_round_trip(const T& value) {
  EXPECT_EQ(unpack<T>(pack(value)), value);
}

TEST(Packing, KeepsEveryKindOfValue) {
  expect_round_trip(std::string("\0\xff", 2));
  expect_round_trip(std::vector<std::pair<int, std::string>>{{-1, ""}, {2, "two"}});
  expect_round_trip(std::tuple{0.1, std::vector<std::vector<int32_t>>{{}, {7, 8}}});
  expect_round_trip(
      std::vector<Reading>{{"a", std::vector{0.5F}}, {"b", std::vector<int64_t>{1, int64_t{1} << 60}}, {}});
  expect_round_trip(nlohmann::ordered_json{{"z", std::numeric_limits<double>::infinity()}, {"a", {1, "x", nullptr}}});
}

TEST(Packing, RefusesBytesOfAnotherType) {
  EXPECT_THROW(unpack<int64_t>(pack(int32_t{5})), Error);
  EXPECT_THROW(unpack<std::vector<double>>(pack(int64_t{1} << 50)), Error);
}

}  // namespace
}  // namespace partita
