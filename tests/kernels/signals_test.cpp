#include <sys/time.h>

#include <atomic>
#include <csignal>

#include "tests/kernels/harness.h"
#include "tests/kernels/reference.h"

namespace partita {
namespace {

std::atomic<int> handled_signals{0};

// As a profiler sends them: to the process, so any thread may take one.
class SignalStorm {
 public:
  SignalStorm() {
    std::signal(SIGALRM, [](int) { ++handled_signals; });
    const itimerval often{{0, 200}, {0, 200}};
    setitimer(ITIMER_REAL, &often, nullptr);
  }
  ~SignalStorm() {
    const itimerval never{};
    setitimer(ITIMER_REAL, &never, nullptr);
    std::signal(SIGALRM, SIG_IGN);  // one may still be pending
  }
  SignalStorm(const SignalStorm&) = delete;
  SignalStorm& operator=(const SignalStorm&) = delete;
};

class SignalTest : public KernelTest {};

TEST_P(SignalTest, LeavesAProductAndTheHeapIntact) {
  // Deep enough for oneDNN to take its workspace from the heap.
  const Matrix left = random(256, 512);
  const Matrix right = random(512, 512);
  const MatmulOp op{put(left, dtype()), /*transposes_left=*/false, put(right, dtype()),
                    poisoned(left.rows, right.cols, DType::f32)};
  training_->matmul(op);
  expect_close(op.output, product(left, transposed(right)), DType::f32);
  const Matrix undisturbed = get(op.output);

  const SignalStorm storm;
  for (int turn = 0; turn < 30; ++turn) {
    training_->matmul(op);
    ASSERT_TRUE(get(op.output).values == undisturbed.values) << turn;
  }
  const int before = handled_signals;
  std::raise(SIGALRM);
  EXPECT_GT(handled_signals, before) << "the caller's signals stay blocked";
}

INSTANTIATE_TEST_SUITE_P(On, SignalTest,
                         testing::Combine(testing::Values("cpu"), testing::Values(DType::f32, DType::bf16, DType::f16)),
                         KernelTest::name_of_setting);

}  // namespace
}  // namespace partita
