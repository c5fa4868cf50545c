// Embedding lookup and copies, with a block for each row, or for each part of a long one.
#include "kernels/cuda/common.cuh"
#include "kernels/cuda/launchers.h"

namespace partita::cuda {
namespace {

constexpr int kThreads = 256;

template <typename T>
__global__ void embed_kernel(Tensor table, EmbedOp op, bool aligned) {
  admit_successor();
  await_predecessor();
  const int64_t entry = *row_of<int32_t>(op.ids, blockIdx.x) - op.first_id;
  if (entry < 0 || entry >= table.rows) return;
  const int width = table.cols;
  for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
    const Eight<T> stored = load_eight(row_of<T>(table, entry) + col, width - col, aligned);
    float* output = row_of<float>(op.output, blockIdx.x) + col;
    Eight<float> wide = load_eight(output, op.accumulate ? width - col : 0, aligned);
#pragma unroll
    for (int i = 0; i < 8; ++i) wide.values[i] = fmaf(op.scale, stored[i], wide[i]);
    store_eight(output, wide, width - col, aligned);
  }
}

// Without slots, each row goes to the same row.
template <typename T>
__global__ void copy_kernel(StoreOp op, bool aligned) {
  admit_successor();
  await_predecessor();
  const int width = op.source.cols;
  T* const target = row_of<T>(op.target, op.slots.rows > 0 ? *row_of<int32_t>(op.slots, blockIdx.x) : blockIdx.x);
  for (int col = (blockIdx.y * kThreads + threadIdx.x) * 8; col < width; col += gridDim.y * kThreads * 8) {
    store_eight(target + col, load_eight(row_of<T>(op.source, blockIdx.x) + col, width - col, aligned), width - col,
                aligned);
  }
}

template <typename T>
__global__ void gather_kernel(GatherOp op, bool aligned) {
  admit_successor();
  await_predecessor();
  const int row = blockIdx.x;
  const int first = op.offsets.rows > 0 ? *row_of<int32_t>(op.offsets, row) : row;
  const int end = op.offsets.rows > 0 ? *row_of<int32_t>(op.offsets, row + 1) : row + 1;
  const int width = op.target.cols;
  for (int col = threadIdx.x * 8; col < width; col += kThreads * 8) {
    const auto term = [&](int index) {
      return load_eight(row_of<T>(op.source, *row_of<int32_t>(op.rows, index)) + col, width - col, aligned);
    };
    Eight<T> values = term(first);
    float sums[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) sums[i] = values[i];
    for (int index = first + 1; index < end; ++index) {
      values = term(index);
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i] += values[i];
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) values.values[i] = static_cast<T>(sums[i]);
    store_eight(row_of<T>(op.target, row) + col, values, width - col, aligned);
  }
}

// A warp for each copy. Reading the host's memory takes microseconds, so that is done while earlier kernels run.
__global__ void copy_words_kernel(const WordCopy* copies, int count) {
  constexpr int kLoads = WordCopy::kMostWords / kWarp;
  const int index = (blockIdx.x * kThreads + threadIdx.x) / kWarp;
  admit_successor();
  const WordCopy copy = index < count ? copies[index] : WordCopy();
  if (!copy.is_from_host) await_predecessor();
  int32_t words[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    if (const int place = i * kWarp + threadIdx.x % kWarp; place < copy.count) words[i] = copy.source[place];
  }
  await_predecessor();
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    if (const int place = i * kWarp + threadIdx.x % kWarp; place < copy.count) copy.target[place] = words[i];
  }
}

}  // namespace

void embed(Queue& queue, const Tensor& table, const EmbedOp& op) {
  const bool aligned = all_aligned(table, op.output);
  with_type(table.dtype,
            [&]<typename T>(T) { launch(queue, embed_kernel<T>, op.output.rows, kThreads, 0, table, op, aligned); });
}

void store(Queue& queue, const StoreOp& op) {
  const bool aligned = all_aligned(op.source, op.target);
  with_type(op.source.dtype, [&]<typename T>(T) {
    launch(queue, copy_kernel<T>, dim3(op.source.rows, ceil_div(op.source.cols, 4 * kThreads * 8)), kThreads, 0, op,
           aligned);
  });
}

void gather(Queue& queue, const GatherOp& op) {
  const bool aligned = all_aligned(op.source, op.target);
  with_type(op.source.dtype,
            [&]<typename T>(T) { launch(queue, gather_kernel<T>, op.target.rows, kThreads, 0, op, aligned); });
}

void copy(Queue& queue, const Tensor& source, const Tensor& target) {
  store(queue, {.source = source, .target = target});
}

void copy_words(Queue& queue, std::span<const WordCopy> copies) {
  queue.has_copied_words = false;  // it reads nothing early that a kernel writes
  launch(queue, copy_words_kernel, ceil_div(std::ssize(copies), kThreads / kWarp), kThreads, 0, copies.data(),
         static_cast<int>(copies.size()));
  queue.has_copied_words = true;
}

}  // namespace partita::cuda
