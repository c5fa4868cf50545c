// Copies of what a decode step reads once: weights, keys and values.
#pragma once

#include "kernels/cuda/early.cuh"

namespace partita::cuda {

// The lines leave the second-level cache first, so that code, activations and small tables stay there.
__device__ inline uint64_t streaming_policy() {
  uint64_t policy = 0;
#if __CUDA_ARCH__ >= 800
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
#endif
  return policy;
}

// As `start_copy`, of sixteen bytes and with that policy. With kShared, the first-level cache joins a block's copies of
// the same bytes.
//
// `target` must come through `early`: ptxas 13.0 makes an illegal instruction of a copy with a policy if it knows that
// the warp agrees on a part of that address.
template <bool kShared = false>
__device__ inline void start_streaming(uint32_t target, const void* source, bool exists) {
#if __CUDA_ARCH__ < 800
  start_copy(shared_at<uint4>(target), source, exists);
#else
#define PARTITA_COPY(level)                                                                                          \
  asm volatile("cp.async." level ".shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(target), "l"(source), \
               "r"(exists ? 16 : 0), "l"(streaming_policy())                                                         \
               : "memory")
  if constexpr (kShared) {
    PARTITA_COPY("ca");
  } else {
    PARTITA_COPY("cg");
  }
#undef PARTITA_COPY
#endif
}

}  // namespace partita::cuda
