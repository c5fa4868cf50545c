#pragma once

#include "kernels/cuda/common.cuh"
#include "kernels/ops.h"

namespace partita::cuda {

enum class Side { queries, keys };

// Of positions in a sequence.
struct Range {
  __device__ bool holds(int position) const { return position >= first && position < end; }
  __device__ bool covers(int start, int count) const { return start >= first && start + count <= end; }
  __device__ bool meets(int start, int count) const { return start < end && start + count > first; }

  int first;
  int end;
};

// One sequence's rows of the queries or of the keys.
struct SequenceRows {
  __device__ SequenceRows(const Sequences& sequences, int index)
      : start(*row_of<int32_t>(sequences.offsets, index)),
        count(*row_of<int32_t>(sequences.offsets, index + 1) - start) {}

  int start;
  int count;
};

// One head's columns of a sequence's rows.
template <typename T>
struct HeadRows {
  __device__ HeadRows(const Tensor& tensor, const SequenceRows& rows, int head, int head_size)
      : data(row_of<T>(tensor, rows.start) + head * head_size),
        stride(static_cast<int>(tensor.stride)),
        count(rows.count),
        size(head_size) {}

  __device__ T* operator[](int position) const { return data + static_cast<int64_t>(position) * stride; }

  T* data;
  int stride;
  int count;
  int size;
};

// A block's share of an attention: up to kRows positions of one side of one sequence, for one head of that side.
// A query's partners are the keys that it sees, and a key's are the queries that see it.
template <int kRows, Side kSide = Side::queries>
class AttentionTile {
  static constexpr bool kOfKeys = kSide == Side::keys;
  // Blocks take this many heads at a time, whose rows then stay in the cache, and their longest tiles first.
  static constexpr int kWave = 32;
  static constexpr int kNoWindow = 1 << 30;

  static constexpr int head_count(const AttentionOp& op) { return op.heads.count / (kOfKeys ? op.heads.group : 1); }
  static constexpr const Sequences& sequences(const AttentionOp& op) {
    return kOfKeys ? op.key_sequences : op.query_sequences;
  }
  static constexpr int tile_count(const AttentionOp& op) {
    return static_cast<int>(ceil_div(sequences(op).longest, kRows));
  }

 public:
  __device__ AttentionTile(const AttentionOp& op, int sequence_index, int head_index, int tile)
      : sequence(sequence_index),
        head(head_index),
        queries(op.query_sequences, sequence),
        keys(op.key_sequences, sequence),
        causal_(op.causal),
        window_(op.heads.window > 0 ? min(op.heads.window, kNoWindow) : kNoWindow) {
    skipped = causal_ ? keys.count - queries.count : 0;
    queries.start -= skipped;
    queries.count += skipped;
    first = tile * kRows + (kOfKeys ? 0 : skipped);
  }

  static dim3 grid(const AttentionOp& op) { return dim3(sequences(op).count * head_count(op) * tile_count(op)); }

  __device__ static AttentionTile of_block(const AttentionOp& op) { return numbered(op, blockIdx.x); }
  __device__ static AttentionTile numbered(const AttentionOp& op, unsigned number) {
    const unsigned heads = head_count(op);
    const unsigned tiles = tile_count(op);
    const unsigned earlier = number / (kWave * tiles) * kWave;
    const unsigned width = min(kWave, static_cast<unsigned>(sequences(op).count) * heads - earlier);
    const unsigned place = number - earlier * tiles;
    const unsigned index = earlier + place % width;
    return AttentionTile(op, index / heads, index % heads, kOfKeys ? place / width : tiles - 1 - place / width);
  }

  __device__ bool empty() const { return first >= own().count; }

  __device__ Range partners(int position) const {
    if (kOfKeys) return {causal_ ? max(position, skipped) : 0, min(queries.count, position + window_)};
    return {max(0, position - window_ + 1), causal_ ? min(keys.count, position + 1) : keys.count};
  }
  // Of the tile's positions.
  __device__ Range partners_of_any() const { return {partners(first).first, partners(last()).end}; }
  __device__ Range partners_of_all() const { return {partners(last()).first, partners(first).end}; }

  int sequence;
  int head;
  int first;
  int skipped;           // the positions before the first query
  SequenceRows queries;  // by position, so its first `skipped` rows are not the sequence's and are never read
  SequenceRows keys;

 private:
  __device__ const SequenceRows& own() const { return kOfKeys ? keys : queries; }
  __device__ int last() const { return min(first + kRows, own().count) - 1; }

  bool causal_;
  int window_;
};

// A position past the sequence's end gets the mask of the last one.
__device__ inline DropoutRow dropout_row(const Dropout& dropout, const SequenceRows& queries, int position, int head) {
  const int row = queries.start + min(position, queries.count - 1);
  return DropoutRow(dropout, dropout.exists() ? *row_of<int32_t>(dropout.keys, row) : 0, head);
}

// Launches a block for each tile.
template <typename Tile, typename... Parameters, typename... Arguments>
void launch_tiles(Queue& queue, void (*kernel)(Parameters...), const AttentionOp& op, int threads, size_t shared_bytes,
                  const Arguments&... arguments) {
  if (Tile::grid(op).x == 0) return;
  reserve_shared(kernel, shared_bytes);
  launch(queue, kernel, Tile::grid(op), threads, shared_bytes, arguments...);
}

}  // namespace partita::cuda
