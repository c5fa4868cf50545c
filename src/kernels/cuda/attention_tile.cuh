#pragma once

#include <climits>

#include "kernels/cuda/common.cuh"
#include "kernels/ops.h"

namespace partita::cuda {

// A block's share of an AttentionOp: up to kQueries queries of one sequence, for one head.
template <typename T, int kQueries>
struct AttentionTile {
  static dim3 grid(const AttentionOp& op) {
    return dim3(op.query_sequences.count * ceil_div(op.query_sequences.longest, kQueries), op.heads.count);
  }

  __device__ explicit AttentionTile(const AttentionOp& op)
      : causal(op.causal), window(op.heads.window > 0 ? op.heads.window : INT_MAX) {
    const int tiles = gridDim.x / op.query_sequences.count;
    const int32_t* query_range = row_of<int32_t>(op.query_sequences.offsets, blockIdx.x / tiles);
    const int32_t* key_range = row_of<int32_t>(op.key_sequences.offsets, blockIdx.x / tiles);
    const int col = blockIdx.y * op.heads.size;
    const int key_col = blockIdx.y / op.heads.group * op.heads.size;
    first_query = blockIdx.x % tiles * kQueries;
    first_key = op.heads.first_key(first_query);
    query_count = query_range[1] - query_range[0];
    key_count = key_range[1] - key_range[0];
    if (causal) key_count = min(key_count, first_query + kQueries);
    queries = row_of<T>(op.queries, query_range[0]) + col;
    output = row_of<T>(op.output, query_range[0]) + col;
    keys = row_of<T>(op.memory.keys, key_range[0]) + key_col;
    values = row_of<T>(op.memory.values, key_range[0]) + key_col;
  }

  __device__ bool empty() const { return first_query >= query_count; }
  __device__ bool sees(int query, int key) const {
    return key < key_count && (!causal || (key <= query && query - key < window));
  }
  // Whether every query of the tile sees keys `first` to `end`.
  __device__ bool all_see(int first, int end) const {
    return sees(first_query, end - 1) && sees(first_query + kQueries - 1, first);
  }

  bool causal;
  int window;
  int first_query;
  int first_key;
  int query_count;  // of the whole sequence
  int key_count;    // that this tile can see
  // The head's columns, at the sequence's first row.
  const T* queries;
  const T* keys;
  const T* values;
  T* output;
};

}  // namespace partita::cuda
