#pragma once

#include "kernels/cuda/wgmma.cuh"

// Products of 64 x 64 matrices of 16-bit values, by a block of four warps that take 16 rows each. On Hopper they run
// in the background (wgmma) until `finish_products`; elsewhere each is done when it returns.
namespace partita::cuda::warpgroup {

constexpr int kThreads = 4 * kWarp;
constexpr int kSide = 64;
constexpr int kSteps = kSide / 16;

// A matrix in shared memory, in wgmma's 128-byte swizzle: the pieces of one column lie on different banks.
struct alignas(1024) Panel {
  // Eight values of a row, from column 8 * index.
  __device__ uint4& piece(int row, int index) { return pieces[row][index ^ row % 8]; }
  __device__ const uint4& piece(int row, int index) const { return pieces[row][index ^ row % 8]; }

  uint4 pieces[kSide][8];
};

// A thread's values of an fp32 matrix: 16 columns of each of two rows (see `mma`).
struct Sums {
  static constexpr int kCount = 32;

  __device__ static constexpr int half(int i) { return i / 2 % 2; }
  __device__ static int row(int half) { return threadIdx.x / kWarp * 16 + threadIdx.x % kWarp / 4 + half * 8; }
  __device__ static int col(int i) { return static_cast<int>(threadIdx.x % 4) * 2 + i / 4 * 8 + i % 2; }

  __device__ float& operator[](int i) { return values[i / 4][i % 4]; }
  __device__ float operator[](int i) const { return values[i / 4][i % 4]; }

  float values[kCount / 4][4];
};

// The same values in 16 bits, which is also the layout of a left factor.
struct Factor {
  uint4 steps[kSteps];
};

template <typename T>
__device__ inline Factor narrow(const Sums& sums) {
  Factor factor;
#pragma unroll
  for (int step = 0; step < kSteps; ++step) {
    const auto pair = [&](int i) { return pack<T>(sums[step * 8 + i], sums[step * 8 + i + 1]); };
    factor.steps[step] = {pair(0), pair(2), pair(4), pair(6)};
  }
  return factor;
}

constexpr int kQuadCols = 32;  // that four lanes hold of a row, eight each

// A thread's values of one row, in those columns from `first`. `value(sum, col)` finishes each.
template <typename T, typename Value>
__device__ inline uint4 pack_row(const Sums& sums, int half, int first, Value value) {
  const auto pair = [&](int further) {
    const int i = (first + further) / 2 + 2 * half;
    return pack<T>(value(sums[i], Sums::col(i)), value(sums[i + 1], Sums::col(i + 1)));
  };
  return {pair(0), pair(8), pair(16), pair(24)};
}

// The four lanes swap such pairs, so that lane t of them has the eight columns from 8 * t.
__device__ inline uint4 to_neighbours(uint4 pairs) {
  const auto swap = [](uint32_t& low, uint32_t& high, int distance) {
    const bool is_high = (threadIdx.x & distance) != 0;
    const uint32_t other = __shfl_xor_sync(kAllLanes, is_high ? low : high, distance);
    low = is_high ? other : low;
    high = is_high ? high : other;
  };
  swap(pairs.x, pairs.y, 1);
  swap(pairs.z, pairs.w, 1);
  swap(pairs.x, pairs.z, 2);
  swap(pairs.y, pairs.w, 2);
  return pairs;
}

// A warp's rows of sixteen columns of a panel, as one step of a Factor. This is the piece that a lane names.
__device__ inline const uint4& piece_of_step(const Panel& panel, int step) {
  return panel.piece(threadIdx.x % kThreads / kWarp * 16 + threadIdx.x % 16, step * 2 + threadIdx.x % kWarp / 16);
}
__device__ inline uint4 load_step(const Panel& panel, int step) {
  return load_matrices<false>(piece_of_step(panel, step));
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

constexpr bool kHasWgmma = true;

__device__ inline void store_step(Panel& panel, int step, const uint4& bits) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                   shared_address(&piece_of_step(panel, step))),
               "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
               : "memory");
}

// The compiler may move no use of the registers across this.
__device__ inline void pin(Sums& sums) {
#pragma unroll
  for (int i = 0; i < Sums::kCount; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

// As one instruction takes them.
template <int kPanels>
__device__ inline auto& flat(Sums (&sums)[kPanels]) {
  return reinterpret_cast<float(&)[kPanels * Sums::kCount]>(sums);
}
__device__ inline auto& flat(Sums& sums) { return reinterpret_cast<float(&)[Sums::kCount]>(sums); }

template <hopper::By kBy = hopper::By::rows>
__device__ inline uint64_t describe(const Panel& panel, int step, int panels_apart = 1) {
  return hopper::describe<kBy>(shared_address(&panel), step, panels_apart * sizeof(Panel));
}

template <typename T>
__device__ inline void add_dots(Sums& sums, const Panel& left, const Panel& right, int step, bool adds) {
  hopper::start_product<T>(flat(sums), describe(left, step), describe(right, step), adds);
}

template <typename T, int kPanels>
__device__ inline void add_rows(Sums (&sums)[kPanels], const Factor& left, const Panel* right, int step, bool adds) {
  using hopper::By;
  hopper::start_product<T, By::rows, By::terms>(flat(sums), left.steps[step], describe<By::terms>(*right, step), adds);
}

__device__ inline void open_product() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void close_product() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kLeft>
__device__ inline void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
}
// Between a thread's writes to a panel and the barrier after which products read it.
__device__ inline void publish_panels() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

#else

constexpr bool kHasWgmma = false;

__device__ inline uint4 load_step(const Factor& factor, int step) { return factor.steps[step]; }

template <typename T, bool kTranspose, typename Left>
__device__ inline void multiply_step(Sums& sums, const Left& left, const Panel& right, int step, bool adds = true) {
  if (!adds) sums = {};
  const int lane = threadIdx.x % kWarp;
  const uint4 a = load_step(left, step);
#pragma unroll
  for (int n = 0; n < kSide / 8; n += 2) {
    const uint4 b = kTranspose
                        ? load_matrices<false>(right.piece((n + lane / 16) * 8 + lane % 8, step * 2 + lane / 8 % 2))
                        : load_matrices<true>(right.piece(step * 16 + lane % 16, n + lane / 16));
    mma<T>(sums.values[n], a.x, a.y, a.z, a.w, b.x, b.y);
    mma<T>(sums.values[n + 1], a.x, a.y, a.z, a.w, b.z, b.w);
  }
}

template <typename T>
__device__ inline void add_dots(Sums& sums, const Panel& left, const Panel& right, int step, bool adds) {
  multiply_step<T, true>(sums, left, right, step, adds);
}

template <typename T, int kPanels>
__device__ inline void add_rows(Sums (&sums)[kPanels], const Factor& left, const Panel* right, int step, bool adds) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) multiply_step<T, false>(sums[panel], left, right[panel], step, adds);
}

__device__ inline void pin(Sums&) {}
__device__ inline void open_product() {}
__device__ inline void close_product() {}
template <int kLeft>
__device__ inline void await_products() {}
__device__ inline void publish_panels() {}

#endif

template <int kPanels>
__device__ inline void pin(Sums (&sums)[kPanels]) {
#pragma unroll
  for (int panel = 0; panel < kPanels; ++panel) pin(sums[panel]);
}

__device__ inline void pin(Factor& factor) {
#pragma unroll
  for (uint4& bits : factor.steps) asm volatile("" : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w));
}

// sums = left * right^T, where each is kPanels wide.
template <typename T, int kPanels>
__device__ inline void start_dots(Sums& sums, const Panel (&left)[kPanels], const Panel (&right)[kPanels]) {
  open_product();
#pragma unroll
  for (int i = 0; i < kPanels * kSteps; ++i) add_dots<T>(sums, left[i / kSteps], right[i / kSteps], i % kSteps, i > 0);
  close_product();
}

// sums (+)= left * right. ptxas 13.0 has overwritten a Factor that a loop used again, so such a kernel needs a test of
// its bits.
template <typename T, int kPanels>
__device__ inline void start_adding(Sums (&sums)[kPanels], Factor& left, const Panel (&right)[kPanels],
                                    bool adds = true) {
  pin(left);
  pin(sums);
  open_product();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) add_rows<T>(sums, left, right, step, adds || step > 0);
  close_product();
}

// Waits for all but the last kLeft products, which lets `results` be used.
template <int kLeft = 0, typename... Results>
__device__ inline void finish_products(Results&... results) {
  await_products<kLeft>();
  (pin(results), ...);
}

}  // namespace partita::cuda::warpgroup
