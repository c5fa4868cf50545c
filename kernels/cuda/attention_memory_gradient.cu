// The second pass of attention's backward on tensor cores: the gradients of the keys and values. Here a row of the
// scores is a key, and a column is a query.
#include "kernels/cuda/attention_gradient.cuh"
#include "kernels/cuda/attention_panels.cuh"

namespace partita::cuda {
namespace {

using namespace warpgroup;
using Tile = AttentionTile<kSide, Side::keys>;

template <int kPanels>
struct Shared {
  Panel keys[kPanels];
  Panel values[kPanels];
  // Two stages of each.
  Panel queries[2][kPanels];
  Panel output_gradients[2][kPanels];
  Softmax softmaxes[2][kSide];
};

// The mask of a thread's values of a Sums.
class KeyDropout {
 public:
  KeyDropout() = default;

  // Each lane makes the bits of two queries for the warp's 16 keys, and then collects its own from the others.
  __device__ KeyDropout(const Dropout& dropout, const SequenceRows& queries, int first_query, int head, int first_key) {
    const int lane = threadIdx.x % kWarp;
    uint32_t made = 0;  // bit 16 * query + key
#pragma unroll
    for (int query = 0; query < 2; ++query) {
      const DropoutRow row = dropout_row(dropout, queries, first_query + lane * 2 + query, head);
#pragma unroll
      for (int pair = 0; pair < 8; ++pair) {
        const uint32_t bits = row.bits(first_key / 2U + pair);
        if (row.keeps(bits & 0xFFFFU)) made |= 1U << (query * 16 + pair * 2);
        if (row.keeps(bits >> 16)) made |= 2U << (query * 16 + pair * 2);
      }
    }
#pragma unroll
    for (int i = 0; i < Sums::kCount; i += 4) {
      kept_ |= (__shfl_sync(kAllLanes, made, Sums::col(i) / 2) >> lane / 4 & 0x01010101U) << i / 4;
    }
  }

  __device__ void apply(Sums& values, float gain) const {
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      values[i] = (kept_ >> (i % 2 * 16 + Sums::half(i) * 8 + i / 4) & 1U) != 0 ? values[i] * gain : 0;
    }
  }

 private:
  uint32_t kept_ = 0;
};

// 64 queries of one head.
struct Step {
  int first_query;
  int head;
};

// Registers hold the sums of two panels, so a wider head takes a launch for each half.
constexpr int summed_panels(int panels) { return panels < 2 ? panels : 2; }

template <typename T, int kPanels>
__global__ void __launch_bounds__(kThreads, kPanels == 1 ? 3 : 4 / kPanels)
    memory_gradient_mma_kernel(const BackwardPass pass, int first_panel) {
  constexpr int kSummed = summed_panels(kPanels);
  const int skipped = kSummed < kPanels ? first_panel : 0;
  const auto summed = [&](Panel(&all)[kPanels]) -> auto& { return reinterpret_cast<Panel(&)[kSummed]>(all[skipped]); };
  admit_successor();
  await_predecessor();
  const AttentionOp& op = pass.forward;
  const Tile tile = Tile::of_block(op);
  if (tile.empty()) return;

  auto& shared = shared_after<T, Shared<kPanels>>(op.bias);
  const auto own = [&](const Tensor& all) { return HeadRows<T>(all, tile.keys, tile.head, op.heads.size); };
  const auto fetch = [&](Step step, int stage) {
    const auto partners = [&](const Tensor& all) { return HeadRows<T>(all, tile.queries, step.head, op.heads.size); };
    start_staging(shared.queries[stage], partners(op.queries), step.first_query);
    start_staging(shared.output_gradients[stage], partners(pass.output_gradient), step.first_query);
    const int query = step.first_query + threadIdx.x;
    if (threadIdx.x < kSide) {
      start_copy(shared.softmaxes[stage][threadIdx.x], pass.softmaxes_of(tile.queries, step.head) + query,
                 query < tile.queries.count);
    }
  };

  // From the last queries, which every block of a causal head reads, and so finds in the cache.
  const Range seeing = tile.partners_of_any();
  const int first_head = tile.head * op.heads.group;
  Step step{tile.skipped + (seeing.end - tile.skipped + kSide - 1) / kSide * kSide - kSide, first_head};
  start_staging(shared.keys, own(op.memory.keys), tile.first);
  start_staging(shared.values, own(op.memory.values), tile.first);
  if (seeing.meets(step.first_query, kSide)) fetch(step, 0);
  HeadBias<T> bias(op.bias, first_head);
  const float scale = op.heads.score_scale;
  const float inverse_scale = 1 / scale;
  const float gain = DropoutRow(op.dropout, 0).gain();

  Sums key_results[kSummed] = {};
  Sums value_results[kSummed] = {};
  for (int stage = 0; seeing.meets(step.first_query, kSide); stage ^= 1) {
    const auto [first_query, head] = step;
    step = head + 1 < first_head + op.heads.group ? Step{first_query, head + 1} : Step{first_query - kSide, first_head};
    if (op.heads.group > 1 && bias.exists()) {
      __syncthreads();
      bias = HeadBias<T>(op.bias, head);
    }
    finish_staging();

    Sums weights;
    Sums gradients;
    start_dots<T>(weights, shared.keys, shared.queries[stage]);
    start_dots<T>(gradients, shared.values, shared.output_gradients[stage]);
    if (seeing.meets(step.first_query, kSide)) fetch(step, stage ^ 1);
    KeyDropout dropout;
    if (op.dropout.exists()) {
      dropout = KeyDropout(op.dropout, tile.queries, first_query, head, tile.first + threadIdx.x / kWarp * 16);
    }
    finish_products<1>(weights);
    adjust_scores(weights, tile, first_query, bias, inverse_scale, op.heads.cap);
    const Softmax* softmaxes = shared.softmaxes[stage];
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      weights[i] = power_of_two(weights[i] * (scale * kLog2E) - softmaxes[Sums::col(i)].log_sum);
    }
    pin(weights);  // made while the second product runs
    finish_products(gradients);
    if (op.dropout.exists()) dropout.apply(gradients, gain);
#pragma unroll
    for (int i = 0; i < Sums::kCount; ++i) {
      gradients[i] = weights[i] * (gradients[i] - softmaxes[Sums::col(i)].mean_gradient);
    }
    if (op.heads.cap > 0) {
#pragma unroll
      for (int i = 0; i < Sums::kCount; ++i)
        gradients[i] *= ScoreCap::slope_at(weights[i], softmaxes[Sums::col(i)].log_sum, op.heads.cap);
    }
    Factor score_gradients = narrow<T>(gradients);
    if (op.dropout.exists()) dropout.apply(weights, 1);
    Factor dropped_weights = narrow<T>(weights);
    start_adding<T>(value_results, dropped_weights, summed(shared.output_gradients[stage]));
    start_adding<T>(key_results, score_gradients, summed(shared.queries[stage]));
    finish_products(value_results, key_results);
  }

  finish_staging();
  const auto target = [&](const Tensor& all) {
    HeadRows<T> rows = own(all);
    rows.data += skipped * kSide;
    rows.size -= skipped * kSide;
    return rows;
  };
  store_rows(target(pass.memory_gradient.keys), tile.first, key_results, {scale, scale}, summed(shared.keys));
  store_rows(target(pass.memory_gradient.values), tile.first, value_results, {gain, gain}, summed(shared.values));
}

template <typename T, int kPanels>
void launch_pass(Queue& queue, const BackwardPass& pass) {
  for (int first = 0; first < kPanels; first += summed_panels(kPanels)) {
    launch_spread_tiles<Tile>(queue, memory_gradient_mma_kernel<T, kPanels>, pass.forward, kThreads,
                              shared_bytes<T, Shared<kPanels>, kBackwardPanels * kPanels>(pass.forward.bias), pass,
                              first);
  }
}

}  // namespace

void pass_over_keys_on_tensor_cores(Queue& queue, const BackwardPass& pass) {
  with_panels(pass.forward.memory.keys.dtype, pass.forward.heads,
              [&]<typename T, typename Panels>(T, Panels) { launch_pass<T, Panels::value>(queue, pass); });
}

}  // namespace partita::cuda
