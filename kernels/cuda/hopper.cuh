// Hopper's instructions for a pipeline: barriers in shared memory, and the tensor copy engine (TMA). Addresses of 32
// bits are in shared memory.
#pragma once

#include <cuda.h>

#include "kernels/cuda/common.cuh"

namespace partita::cuda::hopper {

// Those of a ring of buffers, which one thread fills in turn. Turn t uses buffer t % kSize.
template <int kSize>
struct RingBarriers {
  // One thread calls it, before the block's first __syncthreads.
  __device__ void make(int reading_warps);
  __device__ uint32_t full(unsigned turn) const { return shared_address(&fulls[turn % kSize]); }
  __device__ void await_full(unsigned turn) const;
  __device__ void await_empty(unsigned turn) const;
  // A whole warp has done with the buffer.
  __device__ void release(unsigned turn) const;
  // The same in both blocks of a cluster, which share what they copy.
  __device__ void release_in_pair(unsigned turn) const;

  uint64_t fulls[kSize];
  uint64_t empties[kSize];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A warpgroup that only copies gives its registers to those that multiply.
template <int kRegisters>
__device__ inline void keep_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
__device__ inline void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// True on one lane of a whole warp. Unlike a test of the lane's number, it lets the warp use its uniform registers.
__device__ inline bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected != 0;
}

// A meeting of so many of a block's threads, of which those that only signal do not wait. Names count from 1.
__device__ inline void meet(int name, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}
__device__ inline void signal(int name, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// Barriers. A phase ends when its arrivals, and the bytes that they announced, are all there.

__device__ inline void make_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

__device__ inline void arrive_expecting(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Once for the whole warp.
__device__ inline void arrive_as_warp(uint32_t barrier) {
  __syncwarp();
  if (threadIdx.x % kWarp == 0) arrive(barrier);
}

// At that barrier of the cluster's block `rank`.
__device__ inline void arrive_in_cluster(uint32_t barrier, int rank) {
  asm volatile(
      "{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::
          "r"(barrier),
      "r"(rank)
      : "memory");
}

__device__ inline void await_phase(uint32_t barrier, int parity) {
  asm volatile(
      "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra again; }" ::"r"(
          barrier),
      "r"(parity)
      : "memory");
}

template <int kSize>
__device__ void RingBarriers<kSize>::make(int reading_warps) {
  for (const uint64_t& barrier : fulls) make_barrier(shared_address(&barrier), 1);
  for (const uint64_t& barrier : empties) make_barrier(shared_address(&barrier), reading_warps);
  publish_barriers();
}
template <int kSize>
__device__ void RingBarriers<kSize>::await_full(unsigned turn) const {
  await_phase(full(turn), turn / kSize % 2);
}
template <int kSize>
__device__ void RingBarriers<kSize>::await_empty(unsigned turn) const {
  await_phase(shared_address(&empties[turn % kSize]), (turn / kSize + 1) % 2);
}
template <int kSize>
__device__ void RingBarriers<kSize>::release(unsigned turn) const {
  arrive_as_warp(shared_address(&empties[turn % kSize]));
}

template <int kSize>
__device__ void RingBarriers<kSize>::release_in_pair(unsigned turn) const {
  __syncwarp();
  if (threadIdx.x % kWarp < 2) arrive_in_cluster(shared_address(&empties[turn % kSize]), threadIdx.x % kWarp);
}

// A barrier of the whole cluster, in two halves. It orders no memory.
__device__ inline void signal_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

#if CUDART_VERSION >= 12010
// To that place of the cluster's block `rank`, whose barrier counts the bytes.
__device__ inline void send_in_cluster(const float4& values, uint32_t target, uint32_t barrier, int rank) {
  asm volatile(
      "{ .reg .b32 target, barrier; mapa.shared::cluster.u32 target, %4, %6; mapa.shared::cluster.u32 barrier, %5, %6;"
      " st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [target], {%0,%1,%2,%3}, [barrier]; }" ::"f"(
          values.x),
      "f"(values.y), "f"(values.z), "f"(values.w), "r"(target), "r"(barrier), "r"(rank)
      : "memory");
}
#endif

// Copies of a box of a four-dimensional tensor, from the corner (0, row, 0, slice).

// How long the second-level cache keeps what is copied.
enum class Keep : uint64_t { as_usual = 0x1000000000000000, briefly = 0x12F0000000000000 };

__device__ inline void prefetch_map(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

__device__ inline void copy_box(uint32_t target, uint32_t barrier, const CUtensorMap& map, int row, int slice,
                                Keep keep) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%2, {0, %3, 0, %4}], [%1], %5;" ::"r"(target),
      "r"(barrier), "l"(&map), "r"(row), "r"(slice), "l"(static_cast<uint64_t>(keep))
      : "memory");
}

// To the same place in both blocks of a cluster of two.
__device__ inline void copy_box_to_pair(uint32_t target, uint32_t barrier, const CUtensorMap& map, int row, int slice,
                                        Keep keep) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster.L2::cache_hint"
      " [%0], [%2, {0, %3, 0, %4}], [%1], %5, %6;" ::"r"(target),
      "r"(barrier), "l"(&map), "r"(row), "r"(slice), "h"(uint16_t{3}), "l"(static_cast<uint64_t>(keep))
      : "memory");
}

// Of a three-dimensional tensor.
__device__ inline void copy_box(uint32_t target, uint32_t barrier, const CUtensorMap& map, int3 corner) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %4, %5}], [%1];" ::
          "r"(target),
      "r"(barrier), "l"(&map), "r"(corner.x), "r"(corner.y), "r"(corner.z)
      : "memory");
}

// Starts to bring such a box into the second-level cache.
__device__ inline void prefetch_box(const CUtensorMap& map, int3 corner) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(corner.x),
               "r"(corner.y), "r"(corner.z));
}

// Copies of a box of a matrix from shared memory, which end in the order that a thread starts them. What lies outside
// the matrix is left out.

__device__ inline void store_box(const CUtensorMap& map, int row, int col, uint32_t source, bool adds) {
  if (adds) {
    asm volatile(
        "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
        "r"(col), "r"(row), "r"(source)
        : "memory");
  } else {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(col),
                 "r"(row), "r"(source)
                 : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Until all but the last kLeft have read their sources.
template <int kLeft>
__device__ inline void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kLeft) : "memory");
}

// Until they have also written their targets.
__device__ inline void finish_stores() { asm volatile("cp.async.bulk.wait_group 0;" ::: "memory"); }

// Copies of plain runs of bytes, which are otherwise like those of boxes.

__device__ inline void copy_bytes(uint32_t target, uint32_t barrier, const void* source, int bytes) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2], %3, [%1];" ::"r"(target),
               "r"(barrier), "l"(source), "r"(bytes)
               : "memory");
}

__device__ inline void store_floats(float* target, uint32_t source, int bytes, bool adds) {
  if (adds) {
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(target),
                 "r"(source), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(target), "r"(source), "r"(bytes)
                 : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Orders the copy engine's accesses to the device's memory with this thread's own.
__device__ inline void order_copies() { asm volatile("fence.proxy.async.global;" ::: "memory"); }

#endif

}  // namespace partita::cuda::hopper
