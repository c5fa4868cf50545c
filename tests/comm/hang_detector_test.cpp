#include <gmock/gmock.h>

#include <cmath>
#include <ctime>

#include "comm/device_waits.h"
#include "comm/processor_use.h"
#include "comm/waiting.h"
#include "comm/watchdog.h"

namespace partita {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Optional;

constexpr const char* kGathering = "in the all-gather of block 3";

HangDetector detector_of(int rank, std::initializer_list<int> peers) {
  HangDetector detector(rank);
  detector.set_timeout(10);
  for (const int peer : peers) detector.listen_to(peer);
  return detector;
}

Heartbeat waiting_rank(double seconds) { return {"rank 1", kGathering, seconds, seconds}; }

// Seconds until there is a verdict, or -1. The rank is in one wait all along, and hears what `hear` gives it.
int seconds_to_verdict(HangDetector& detector, const std::function<void(double waited)>& hear) {
  detector.advance(0, {1, kGathering}, /*has_progressed=*/false);
  for (int second = 1; second < 100; ++second) {
    detector.advance(1, {1, kGathering}, /*has_progressed=*/false);
    hear(second);
    if (detector.verdict()) return second;
  }
  return -1;
}

TEST(HangDetector, BlamesTheSilentRankAndNotThoseThatWaitForIt) {
  HangDetector detector = detector_of(0, {1, 2});
  detector.hear(2, {"rank 2 on b", "after the all-gather of block 2"});
  EXPECT_EQ(seconds_to_verdict(detector, [&](double waited) { detector.hear(1, waiting_rank(waited)); }), 10);
  EXPECT_THAT(detector.verdict(),
              Optional(AllOf(HasSubstr("rank 2 on b has not answered"), HasSubstr("block 2"), HasSubstr(kGathering))));
}

TEST(HangDetector, BlamesTheRankThatAnswersAndNeverArrives) {
  HangDetector detector = detector_of(0, {1, 2});
  const auto hear = [&](double waited) {
    detector.hear(1, {"rank 1", "outside any collective", 0, waited});
    detector.hear(2, {"rank 2", kGathering, waited, waited});
  };
  EXPECT_EQ(seconds_to_verdict(detector, hear), 10);
  EXPECT_THAT(detector.verdict(), Optional(AllOf(HasSubstr("rank 1 is stuck"), HasSubstr(kGathering))));
}

TEST(HangDetector, BlamesNoOneRankIfAllWait) {
  HangDetector detector = detector_of(0, {1});
  EXPECT_EQ(seconds_to_verdict(detector, [&](double waited) { detector.hear(1, waiting_rank(waited)); }), 10);
  EXPECT_THAT(detector.verdict(), Optional(HasSubstr("every rank is stuck")));
}

TEST(HangDetector, LetsOtherRanksSpeakInTurnAndOnlyIfRankZeroIsSilent) {
  HangDetector first = detector_of(1, {0});
  HangDetector second = detector_of(2, {0});
  HangDetector hearing = detector_of(1, {0});
  const int earlier = seconds_to_verdict(first, [](double) {});
  EXPECT_GT(earlier, 10);
  EXPECT_GT(seconds_to_verdict(second, [](double) {}), earlier);
  EXPECT_EQ(seconds_to_verdict(hearing, [&](double) { hearing.hear(0, {"rank 0"}); }), -1);
}

TEST(HangDetector, LetsRanksWaitForOneThatMakesProgress) {
  HangDetector detector = detector_of(0, {1, 2});
  const auto hear = [&](double waited) {
    detector.hear(1, waiting_rank(waited));
    detector.hear(2, {"rank 2", "outside any collective", 0, std::fmod(waited, 9)});
  };
  EXPECT_EQ(seconds_to_verdict(detector, hear), -1);
}

TEST(HangDetector, TimesAnIdleProgramOnlyWhileARankWaitsForIt) {
  HangDetector detector = detector_of(0, {1});
  const auto hear = [&](double second) { detector.hear(1, {"rank 1", "between its calls", 0, 100 + second, true}); };
  for (int second = 0; second < 100; ++second) {
    detector.advance(1, {.is_between_calls = true}, /*has_progressed=*/false);
    hear(second);
    ASSERT_EQ(detector.verdict(), std::nullopt);
  }
  EXPECT_EQ(seconds_to_verdict(detector, hear), 10);
  EXPECT_THAT(detector.verdict(), Optional(HasSubstr("rank 1 is stuck between its calls")));
}

TEST(HangDetector, TimesALoneRankOnlyInsidePartita) {
  HangDetector detector = detector_of(0, {});
  for (int tick = 0; tick < 2; ++tick) detector.advance(100, {.is_between_calls = true}, /*has_progressed=*/false);
  EXPECT_EQ(detector.verdict(), std::nullopt);
  detector.advance(1, {0, "while reading"}, /*has_progressed=*/false);
  detector.advance(9, {0, "while reading"}, /*has_progressed=*/false);
  EXPECT_EQ(detector.verdict(), std::nullopt);
  detector.advance(1, {0, "while reading"}, /*has_progressed=*/false);
  EXPECT_THAT(detector.verdict(), Optional(HasSubstr("no progress for 10 s while reading")));
}

TEST(Progress, ComesFromADeviceAndFromTheEndOfAWait) {
  ProgressMailbox mailbox;
  std::optional<Polling> polling(std::in_place);
  take_progress();
  EXPECT_FALSE(take_progress());
  mailbox.flag = 1;
  EXPECT_TRUE(take_progress());
  EXPECT_FALSE(take_progress());
  polling.reset();
  EXPECT_TRUE(take_progress());
}

TEST(ProcessorUse, IsWorkUnlessItIsPolling) {
  ProcessorUse use;
  const auto has_worked = [&] {
    use.has_worked(1);
    for (const std::clock_t start = std::clock(); std::clock() - start < CLOCKS_PER_SEC / 10;) continue;
    return use.has_worked(0.1);
  };
  EXPECT_TRUE(has_worked());
  const Polling polling;
  EXPECT_FALSE(has_worked());
}

TEST(HangDetector, CatchesUpAfterSleepingPastTheTimeOut) {
  const auto seconds_after_sleeping = [](double seconds, double fresh_wait) {
    HangDetector detector = detector_of(0, {1});
    detector.advance(10, {1, kGathering}, /*has_progressed=*/false);
    detector.wake(seconds);
    // An old heartbeat comes first.
    return seconds_to_verdict(detector,
                              [&](double second) { detector.hear(1, waiting_rank(second == 1 ? 12 : fresh_wait)); });
  };
  EXPECT_EQ(seconds_after_sleeping(0.1, 0), 1);
  EXPECT_EQ(seconds_after_sleeping(12, 15), 3);
  EXPECT_EQ(seconds_after_sleeping(12, 0), -1);
}

TEST(Whereabouts, NameTheOldestWaitAndTheLastUnit) {
  EXPECT_TRUE(own_whereabouts().is_between_calls);
  {
    const CollectiveWait gather("the all-gather", "block 3");
    const CollectiveWait agreement("an agreement");
    EXPECT_EQ(own_whereabouts().place, kGathering);
  }
  EXPECT_EQ(own_whereabouts().wait, 0);
  const CollectiveWait agreement("an agreement");
  EXPECT_EQ(own_whereabouts().place, "in an agreement, after the all-gather of block 3");
}

TEST(DeviceWaits, ComeBeforeTheHostsAndLastUntilTheNextMark) {
  const Activity activity;
  DeviceWaits device;
  const DeviceWaits::Mark third = device.entering("the all-gather", "block 3");
  const DeviceWaits::Mark fourth = device.entering("the all-gather", "block 4");
  EXPECT_FALSE(device.look());
  {
    const CollectiveWait ahead("the all-gather", "block 9");
    device.mailbox() = third;
    EXPECT_TRUE(device.look());
    EXPECT_EQ(own_whereabouts().place, kGathering);
  }
  const int64_t wait = own_whereabouts().wait;
  EXPECT_TRUE(device.look());
  EXPECT_EQ(own_whereabouts().wait, wait);

  device.mailbox() = third;  // as when a graph is replayed
  EXPECT_TRUE(device.look());
  EXPECT_NE(own_whereabouts().wait, wait);

  device.mailbox() = DeviceWaits::leaving(fourth);
  EXPECT_FALSE(device.look());
  EXPECT_EQ(own_whereabouts().wait, 0);
  EXPECT_EQ(own_whereabouts().place, "after the all-gather of block 4");
}

}  // namespace
}  // namespace partita
