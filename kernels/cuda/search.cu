// The search of kernels/search, with a block as its team.
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/search_team.cuh"
#include "kernels/search/advance.h"
#include "kernels/search/rank.h"

namespace partita::cuda {
namespace {

constexpr int kRankThreads = 1024;
constexpr int kAdvanceThreads = 128;

template <bool kSamples>
__global__ void __launch_bounds__(kRankThreads) rank_kernel(const __grid_constant__ SearchOp op) {
  admit_successor();
  await_predecessor();
  Team<kRankThreads> team;
  search::rank_candidates<kSamples>(team, op, blockIdx.x);
}

__global__ void __launch_bounds__(kAdvanceThreads) advance_kernel(const __grid_constant__ SearchOp op) {
  admit_successor();
  await_predecessor();
  Team<kAdvanceThreads> team;
  search::advance(team, op, blockIdx.x);
}

}  // namespace

void step_search(Queue& queue, const SearchOp& op) {
  if (op.parts.constrains || op.parts.ranks)
    launch(queue, op.rules.do_sample ? rank_kernel<true> : rank_kernel<false>, op.step_rows(), kRankThreads, 0, op);
  if (op.parts.advances) launch(queue, advance_kernel, op.search_count, kAdvanceThreads, 0, op);
}

}  // namespace partita::cuda
