#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "core/weight_ops.h"
#include "kernels/cuda/queue.h"

namespace partita::cuda {

using bf16 = __nv_bfloat16;
using f16 = __half;

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;

// Launching

// A grid, in clusters of neighbouring blocks that can reach each other's shared memory. Only Hopper has clusters.
struct Grid {
  Grid(dim3 all, unsigned together = 1) : blocks(all), cluster(together) {}
  Grid(int64_t all) : blocks(all) {}

  dim3 blocks;
  unsigned cluster = 1;
};

template <typename... Parameters, typename... Arguments>
void launch(Queue& queue, void (*kernel)(Parameters...), Grid grid, dim3 threads, size_t shared_bytes,
            const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2]{};
  unsigned count = 0;
  if (queue.gpu.overlaps_kernels() && queue.follows_kernel && !queue.has_written_weights && !queue.has_copied_words) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {grid.cluster, 1, 1};
  }
  const cudaLaunchConfig_t config{grid.blocks, threads, shared_bytes, queue.stream, attributes, count};
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
  queue.follows_kernel = true;
  queue.has_written_weights = queue.has_copied_words = false;
}

// For more than the 48 KiB that a kernel gets unasked.
template <typename... Parameters>
void reserve_shared(void (*kernel)(Parameters...), size_t bytes) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(bytes)),
        "reserve shared memory");
}

// Blocks that start early crowd onto the few multiprocessors that are free then, and the kernel ends with the most
// crowded. Returns how much shared memory each must ask for, so that none holds more than its share. The kernel must
// have no static shared memory.
inline size_t spread_by_shared(const Gpu& gpu, dim3 grid, size_t needed) {
  constexpr size_t kReserved = 1024;  // by CUDA, for each block
  if (!gpu.overlaps_kernels()) return needed;
  const int64_t share = ceil_div(int64_t{grid.x} * grid.y, gpu.multiprocessors);
  return std::max(needed + kReserved, (gpu.shared_bytes + kReserved) / (share + 1) + 1) - kReserved;
}

// For a kernel that shares multiprocessors with the next. Their memory is divided between shared memory and the
// first-level cache only when they are empty.
template <typename... Parameters>
void prefer_shared(void (*kernel)(Parameters...)) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, cudaSharedmemCarveoutMaxShared),
        "prefer shared memory");
}

// Each calls `body` with a value of the type that `dtype` names.
template <typename Body>
void with_narrow_type(DType dtype, Body body) {
  dtype == DType::bf16 ? body(bf16{}) : body(f16{});
}

template <typename Body>
void with_type(DType dtype, Body body) {
  dtype == DType::f32 ? body(float{}) : with_narrow_type(dtype, body);
}

// Whether every row can be read sixteen bytes at a time.
inline bool rows_aligned(const Tensor& tensor) {
  return (reinterpret_cast<uintptr_t>(tensor.data) | tensor.stride * size_of(tensor.dtype)) % 16 == 0;
}

template <typename... Tensors>
bool all_aligned(const Tensors&... tensors) {
  return (rows_aligned(tensors) && ...);
}

// Lets the next kernel start loading its weights.
__device__ inline void admit_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Every block calls this before it writes anything, reads an activation or returns.
__device__ inline void await_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A kernel that follows a large matmul takes its rows from the last, which are still in the cache. It then ends with
// those that the next matmul reads first.
__device__ inline unsigned block_from_last() { return gridDim.x - 1 - blockIdx.x; }

// Loads and stores

template <typename T>
__device__ inline T* row_of(const Tensor& tensor, int64_t row) {
  return reinterpret_cast<T*>(tensor.data) + row * tensor.stride;
}

// The same value, which the compiler must then keep, and cannot work out again inside a loop.
template <typename T>
__device__ inline T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// A value on which the warp agrees. A shuffle shows the compiler that, and it then stays in a register of the whole
// warp.
__device__ inline uint32_t uniform(uint32_t value) { return __shfl_sync(kAllLanes, value, 0); }

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Starts a copy to shared memory. If the source does not exist, it reads nothing and writes zeros. On Turing the copy
// is done when this returns.
template <typename Value>
__device__ inline void start_copy(Value& target, const void* source, bool exists) {
#if __CUDA_ARCH__ < 800
  target = exists ? *static_cast<const Value*>(source) : Value();
#else
  const int bytes = exists ? sizeof(Value) : 0;
  if constexpr (sizeof(Value) == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(&target)), "l"(source), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(&target)), "l"(source),
                 "r"(bytes), "n"(sizeof(Value))
                 : "memory");
  }
#endif
}

// Waits for this thread's copies to shared memory.
__device__ inline void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// Makes a group of the copies that this thread has started since the last group.
__device__ inline void group_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but the last kLeft groups.
template <int kLeft>
__device__ inline void finish_copy_groups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(kLeft) : "memory");
#endif
}

// Four 8 x 8 matrices of 16-bit values from shared memory; lane i names row i % 8 of matrix i / 8.
template <bool kTranspose>
__device__ inline uint4 load_matrices(const uint4& row) {
  uint4 bits;
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "r"(shared_address(&row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
                 : "r"(shared_address(&row))
                 : "memory");
  }
  return bits;
}

__device__ inline void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

template <typename T, int kSize>
struct alignas(sizeof(T) * kSize < 16 ? sizeof(T) * kSize : 16) Run {
  T values[kSize];

  __device__ float operator[](int i) const { return static_cast<float>(values[i]); }
};

// The first `count` values of a run, and zeros after them.
template <int kSize, typename T>
__device__ inline Run<T, kSize> load_run(const T* source, int count, bool aligned) {
  if (aligned && count >= kSize) return *reinterpret_cast<const Run<T, kSize>*>(source);
  Run<T, kSize> run;
#pragma unroll
  for (int i = 0; i < kSize; ++i) run.values[i] = i < count ? source[i] : static_cast<T>(0.0F);
  return run;
}

template <typename T, int kSize>
__device__ inline void store_run(T* target, const Run<T, kSize>& run, int count, bool aligned) {
  if (aligned && count >= kSize) {
    *reinterpret_cast<Run<T, kSize>*>(target) = run;
    return;
  }
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if (i < count) target[i] = run.values[i];
  }
}

// An array of one thread that is seldom used, and should not take registers.
template <typename T, int kSize>
class InMemory {
 public:
  // Grids are flat, so this adds 0. The compiler cannot know that, and registers cannot be indexed.
  __device__ T& operator[](int index) { return values_[index + blockIdx.z]; }

 private:
  T values_[kSize];
};

template <typename T>
using Eight = Run<T, 8>;

// Of a 16-bit type.
template <typename T>
__device__ inline Eight<T> eight_of(const uint4& bits) {
  return reinterpret_cast<const Eight<T>&>(bits);
}

template <typename T>
__device__ inline Eight<T> load_eight(const T* source, int count, bool aligned) {
  return load_run<8>(source, count, aligned);
}

template <typename T>
__device__ inline void store_eight(T* target, const Eight<T>& eight, int count, bool aligned) {
  store_run(target, eight, count, aligned);
}

// Arithmetic

// A running maximum starts here. It is finite, so that seeing none of a run of keys needs no special case.
constexpr float kNoScore = -1e30F;

// For numbers under a million, in a few instructions.
__device__ inline int small_quotient(int dividend, int divisor) {
  return static_cast<int>(__fdividef(static_cast<float>(dividend) + 0.5F, static_cast<float>(divisor)));
}

struct Sum {
  __device__ float operator()(float left, float right) const { return left + right; }
};

struct Maximum {
  __device__ float operator()(float left, float right) const { return fmaxf(left, right); }
};

// Over each aligned run of kLanes lanes; all of them get the result.
template <int kLanes = kWarp, typename Value, typename Combine>
__device__ inline Value reduce_lanes(Value value, Combine combine) {
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Every thread gets the result.
template <int kThreads, typename Value, typename Combine>
__device__ inline Value reduce_block(Value value, Combine combine) {
  __shared__ Value partial[kThreads / kWarp];
  value = reduce_lanes(value, combine);
  if (threadIdx.x % kWarp == 0) partial[threadIdx.x / kWarp] = value;
  __syncthreads();
  value = reduce_lanes<kThreads / kWarp>(partial[threadIdx.x % (kThreads / kWarp)], combine);
  __syncthreads();
  return value;
}

// Each of the sums, over a block of any number of warps.
template <int kCount>
__device__ inline Run<float, kCount> sum_block(Run<float, kCount> terms) {
  __shared__ Run<float, kCount> partial[kWarp];
  const auto sum_lanes = [&] {
#pragma unroll
    for (float& term : terms.values) term = reduce_lanes(term, Sum());
  };
  const int lane = threadIdx.x % kWarp;
  sum_lanes();
  __syncthreads();
  if (lane == 0) partial[threadIdx.x / kWarp] = terms;
  __syncthreads();
  terms = lane < blockDim.x / kWarp ? partial[lane] : Run<float, kCount>{};
  sum_lanes();
  return terms;
}

constexpr float kLog2E = 1.4426950408889634F;

__device__ inline float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}

__device__ inline float reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

template <typename T>
__device__ inline uint32_t pack(float low, float high) {
  if constexpr (std::is_same_v<T, bf16>) {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return *reinterpret_cast<const uint32_t*>(&pair);
  } else {
    const __half2 pair = __floats2half2_rn(low, high);
    return *reinterpret_cast<const uint32_t*>(&pair);
  }
}

template <typename T>
__device__ inline float2 unpack(uint32_t bits) {
  if constexpr (std::is_same_v<T, bf16>) {
    return {__uint_as_float(bits << 16), __uint_as_float(bits & ~0xFFFFU)};
  } else {
    return __half22float2(reinterpret_cast<const __half2&>(bits));
  }
}

// sums += a * b on tensor cores, for 16-bit matrices a [16, 16] and b [16, 8]. With g = lane / 4 and t = lane % 4:
//   a0: row g, columns 2t and 2t + 1     a1: row g + 8     a2, a3: the same rows, columns + 8
//   b0: column g, rows 2t and 2t + 1     b1: rows + 8
//   sums[0], sums[1]: row g, columns 2t and 2t + 1     sums[2], sums[3]: row g + 8
template <typename T>
__device__ inline void mma(float (&sums)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                           uint32_t b1) {
#if __CUDA_ARCH__ < 800
  // Turing sums eight terms at a time, and has no bf16.
  if constexpr (std::is_same_v<T, bf16>) __trap();
  const auto add_half = [&](uint32_t upper, uint32_t lower, uint32_t b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(upper), "r"(lower), "r"(b));
  };
  add_half(a0, a1, b0);
  add_half(a2, a3, b1);
#else
  if constexpr (std::is_same_v<T, bf16>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
  }
#endif
}

}  // namespace partita::cuda
