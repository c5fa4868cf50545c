// For the short kernels of a decode step. The step waits for each of their instructions that follows
// `await_predecessor`, and a lone warp takes several cycles for one. So they do all that they can before it.
#pragma once

#include "kernels/cuda/common.cuh"

namespace partita::cuda {

// The compiler works a value out as late as it can, but moves no shuffle past a branch. So this, which whole warps
// call, has it done here.
template <typename Value>
__device__ inline Value early(Value value) {
  if constexpr (std::is_pointer_v<Value>) {
    return reinterpret_cast<Value>(early(reinterpret_cast<uintptr_t>(value)));
  } else {
    return __shfl_sync(kAllLanes, value, threadIdx.x % kWarp);
  }
}

// What lies at an address in shared memory.
template <typename Value>
__device__ inline Value& shared_at(uint32_t address) {
  return *static_cast<Value*>(__cvta_shared_to_generic(address));
}

// Eight aligned values of the previous kernel's, or zeros. After `early`, a plain load would not know which memory its
// address is in. The first-level cache joins the two loads, which matters where every block reads the same row.
__device__ inline Eight<float> load_fresh_eight(const float* source, bool exists) {
  const auto load = [&](int i) { return exists ? __ldca(reinterpret_cast<const float4*>(source) + i) : float4(); };
  const float4 low = load(0);
  const float4 high = load(1);
  return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
}

}  // namespace partita::cuda
