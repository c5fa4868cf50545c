// Choosing experts, sorting the choices and counting them, and the router's gradient.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/expert_launchers.h"
#include "kernels/formulas.h"

namespace partita::cuda {
namespace {

constexpr int kExpertThreads = 1024;  // of a block that has one expert

// A block for each token, and a thread for each expert, which counts those that come before its own.
__global__ void route_kernel(const __grid_constant__ RouteOp op) {
  __shared__ Run<int32_t, 4> keys[ExpertChoices::kMostExperts / 4];
  __shared__ float largest;
  admit_successor();
  const int expert = threadIdx.x;
  const int count = op.choices.count;
  const int chosen = op.choices.chosen;
  float* const logits = row_of<float>(op.logits, blockIdx.x);
  float* const weights = row_of<float>(op.weights, blockIdx.x);
  await_predecessor();
  const float logit = expert < count ? logits[expert] : -INFINITY;
  const int32_t key = expert < count ? choice_key(logit) : INT32_MIN;
  keys[expert / 4].values[expert % 4] = key;
  __syncthreads();

  int place = 0;
#pragma unroll 8
  for (int first = 0; first < count; first += 4) {
    const Run<int32_t, 4> four = keys[first / 4];
#pragma unroll
    for (int i = 0; i < 4; ++i) place += first + i < expert ? four.values[i] >= key : four.values[i] > key;
  }
  if (place == 0) largest = logit;
  if (place < chosen) *row_of<int32_t>(op.choices.experts, blockIdx.x * chosen + place) = expert;
  __syncthreads();

  const float power = expf(logit - largest);
  const Run<float, 2> sums = sum_block<2>({{power, place < chosen ? power : 0}});
  if (expert < count) logits[expert] = power / sums[0];
  if (place < chosen) weights[place] = power / (op.normalizes ? sums[1] : sums[0]);
  if (expert == 0 && op.has_shared()) weights[chosen] = logits[count] = 1 / (1 + expf(-logits[count]));
}

// A block for each expert. Its warps take a run of the pairs each: first to count, and then to write.
__global__ void __launch_bounds__(kExpertThreads) sort_choices_kernel(const __grid_constant__ ExpertChoices choices) {
  __shared__ int2 counts[kExpertThreads / kWarp];  // of the earlier experts' pairs, and of this one's
  admit_successor();
  await_predecessor();
  const int expert = blockIdx.x;
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const int pairs = choices.experts.rows;
  const int run = round_up(ceil_div(pairs, blockDim.x / kWarp), kWarp);
  const auto each_pair = [&](auto body) {
    constexpr int kInFlight = 8;
    const int end = min(pairs, (warp + 1) * run);
    for (int first = warp * run; first < end; first += kInFlight * kWarp) {
      int experts[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        const int pair = first + i * kWarp + lane;
        experts[i] = pair < end ? row_of<int32_t>(choices.experts, 0)[pair] : choices.count;
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) body(first + i * kWarp + lane, experts[i]);
    }
  };
  const auto sum_lanes = [](int count) {
    return reduce_lanes(count, [](int left, int right) { return left + right; });
  };

  int2 own{};
  each_pair([&](int /*pair*/, int other) { own = {own.x + (other < expert), own.y + (other == expert)}; });
  own = {sum_lanes(own.x), sum_lanes(own.y)};
  if (lane == 0) counts[warp] = own;
  __syncthreads();
  const int2 theirs = lane < blockDim.x / kWarp ? counts[lane] : int2();
  int place = sum_lanes(theirs.x + (lane < warp ? theirs.y : 0));
  if (threadIdx.x == 0) *row_of<int32_t>(choices.offsets, expert) = place;
  if (threadIdx.x == 0 && expert == 0) *row_of<int32_t>(choices.offsets, choices.count) = pairs;
  each_pair([&](int pair, int other) {
    const unsigned matches = __ballot_sync(kAllLanes, other == expert);
    if (other == expert) row_of<int32_t>(choices.order, 0)[place + __popc(matches & ((1U << lane) - 1))] = pair;
    place += __popc(matches);
  });
}

__global__ void __launch_bounds__(kExpertThreads) count_loads_kernel(const __grid_constant__ ExpertLoadsOp op) {
  admit_successor();
  await_predecessor();
  const int expert = blockIdx.x;
  const ExpertChoices& choices = op.route.choices;
  const int32_t* offsets = row_of<int32_t>(choices.offsets, expert);
  Run<float, 2> sums{};
  for (int place = offsets[0] + threadIdx.x; place < offsets[1]; place += kExpertThreads)
    sums.values[0] += op.counts.of(*row_of<int32_t>(choices.order, place) / choices.chosen);
#pragma unroll 4
  for (int token = threadIdx.x; token < op.route.logits.rows; token += kExpertThreads)
    sums.values[1] += op.counts.of(token) * row_of<float>(op.route.logits, token)[expert];
  sums = sum_block(sums);
  if (threadIdx.x == 0) reinterpret_cast<ExpertLoad*>(op.loads.data)[expert] = {sums[0], sums[1]};
}

// As route_kernel. Weights that are normalized are a softmax of the chosen logits alone.
template <typename T>
__global__ void route_backward_kernel(const __grid_constant__ RouteBackwardOp op) {
  admit_successor();
  await_predecessor();
  const RouteOp& forward = op.forward;
  const int expert = threadIdx.x;
  const int count = forward.choices.count;
  const int chosen = forward.choices.chosen;
  const float* probabilities = row_of<float>(forward.logits, blockIdx.x);
  const float* slopes = row_of<float>(op.weight_gradients, blockIdx.x);
  float weight = 0;
  float slope = 0;
  for (int i = 0; i < chosen; ++i) {
    if (*row_of<int32_t>(forward.choices.experts, blockIdx.x * chosen + i) != expert) continue;
    weight = row_of<float>(forward.weights, blockIdx.x)[i];
    slope = slopes[i];
  }
  const float probability = expert < count ? probabilities[expert] : 0;
  const float by_load = expert < count ? row_of<float>(op.load_weights, 0)[expert] : 0;
  const Run<float, 2> means = sum_block<2>({{weight * slope, probability * by_load}});

  T* const gradient = row_of<T>(op.logit_gradient, blockIdx.x);
  if (expert < count) {
    gradient[expert] = static_cast<T>(probability * op.counts.of(blockIdx.x) * (by_load - means[1]) + weight * slope -
                                      (forward.normalizes ? weight : probability) * means[0]);
  }
  if (expert == 0 && forward.has_shared())
    gradient[count] = static_cast<T>(probabilities[count] * (1 - probabilities[count]) * slopes[chosen]);
}

}  // namespace

void route(Queue& queue, const RouteOp& op) {
  launch(queue, route_kernel, op.logits.rows, round_up(op.choices.count, kWarp), 0, op);
}

void sort_choices(Queue& queue, const ExpertChoices& choices) {
  const int64_t threads = std::min<int64_t>(round_up(ceil_div(choices.experts.rows, 8), kWarp), kExpertThreads);
  launch(queue, sort_choices_kernel, choices.count, threads, 0, choices);
}

void count_loads(Queue& queue, const ExpertLoadsOp& op) {
  launch(queue, count_loads_kernel, op.route.choices.count, kExpertThreads, 0, op);
}

void route_backward(Queue& queue, const RouteBackwardOp& op) {
  with_type(op.logit_gradient.dtype, [&]<typename T>(T) {
    launch(queue, route_backward_kernel<T>, op.logit_gradient.rows, round_up(op.forward.choices.count, kWarp), 0, op);
  });
}

}  // namespace partita::cuda
