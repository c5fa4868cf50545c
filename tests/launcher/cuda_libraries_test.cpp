#include <gmock/gmock.h>

#include "comm/nccl/nccl_collectives.h"
#include "core/error.h"
#include "core/shared_library.h"
#include "io/process.h"
#include "kernels/cuda/cuda_backend.h"

namespace partita {
namespace {

using testing::HasSubstr;
using testing::MatchesRegex;
using testing::Not;

// Asking for a version finds every function that Partita calls, and needs no GPU.
TEST(CudaLibraries, AreNotLinkedButFoundWhenAskedFor) {
  const std::string linked = run_process({{"ldd", own_executable().string()}}).output;
  EXPECT_THAT(linked, AllOf(HasSubstr("libc.so"), Not(HasSubstr("cublas")), Not(HasSubstr("nccl"))));
  if (count_gpus().why_none.ends_with("without CUDA")) GTEST_SKIP();
  EXPECT_THAT(cuda_versions().cublas, MatchesRegex("1[2-9][.][0-9]+[.][0-9]+"));
  EXPECT_THAT(nccl_version(), MatchesRegex("2[.][0-9]+[.][0-9]+"));
}

TEST(CudaLibraries, AMissingOneIsRefusedWithTheRemedy) {
  EXPECT_THAT([] { SharedLibrary("libabsent.so.1"); },
              testing::ThrowsMessage<InputError>(AllOf(HasSubstr("libabsent.so.1"), HasSubstr("partita[cuda]"))));
}

}  // namespace
}  // namespace partita
