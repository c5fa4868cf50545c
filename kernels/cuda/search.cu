// The search of kernels/search, with a block as its team.
#include "kernels/cuda/launchers.h"
#include "kernels/cuda/search_team.cuh"
#include "kernels/search/advance.h"
#include "kernels/search/rank.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 1024;  // at least a search's rows

// A search of one row needs nothing from other blocks, so it can advance here.
template <bool kSamples>
__global__ void __launch_bounds__(kThreads) rank_kernel(const __grid_constant__ SearchOp op, bool advances) {
  admit_successor();
  await_predecessor();
  Team<kThreads> team;
  search::rank_candidates<kSamples>(team, op, blockIdx.x);
  if (advances && threadIdx.x == 0) search::take_best(op, op.searches[blockIdx.x]);
}

__global__ void __launch_bounds__(kThreads) advance_kernel(const __grid_constant__ SearchOp op) {
  admit_successor();
  await_predecessor();
  Team<kThreads> team;
  search::advance(team, op, blockIdx.x);
}

}  // namespace

void step_search(Queue& queue, const SearchOp& op) {
  const bool is_one_kernel = op.parts.ranks && op.parts.advances && op.rules.strategy == Strategy::single;
  if (op.parts.constrains || op.parts.ranks)
    launch(queue, op.rules.do_sample ? rank_kernel<true> : rank_kernel<false>, op.step_rows(), kThreads, 0, op,
           is_one_kernel);
  if (op.parts.advances && !is_one_kernel) launch(queue, advance_kernel, op.search_count, kThreads, 0, op);
}

}  // namespace partita::cuda
