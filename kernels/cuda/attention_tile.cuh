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
  SequenceRows() = default;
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
  static constexpr int kNoWindow = 1 << 30;

  static constexpr int head_count(const AttentionOp& op) { return op.heads.count / (kOfKeys ? op.heads.group : 1); }
  static constexpr const Sequences& sequences(const AttentionOp& op) {
    return kOfKeys ? op.key_sequences : op.query_sequences;
  }
  static constexpr int tile_count(const AttentionOp& op) {
    return static_cast<int>(ceil_div(sequences(op).longest, kRows));
  }
  // If lengths differ widely, each sequence gets only the tiles that it has, and at most one more.
  static constexpr int64_t ragged_tiles(const AttentionOp& op) {
    return (kOfKeys ? op.memory.keys : op.queries).rows / kRows + sequences(op).count;
  }
  static constexpr bool is_ragged(const AttentionOp& op) {
    return sequences(op).count * tile_count(op) > 2 * ragged_tiles(op);
  }
  __device__ static unsigned first_ragged_tile(const AttentionOp& op, int sequence) {
    if (sequence == sequences(op).count) return ragged_tiles(op);
    return *row_of<int32_t>(sequences(op).offsets, sequence) / kRows + sequence;
  }

 public:
  AttentionTile() = default;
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

  // Another tile of the same head and sequence, which starts `further` on.
  template <int kOtherRows>
  __device__ AttentionTile(const AttentionTile<kOtherRows, kSide>& other, int further)
      : sequence(other.sequence),
        head(other.head),
        first(other.first + further),
        skipped(other.skipped),
        queries(other.queries),
        keys(other.keys),
        causal_(other.causal_),
        window_(other.window_) {}

  static dim3 grid(const AttentionOp& op) {
    return dim3(head_count(op) * (is_ragged(op) ? ragged_tiles(op) : sequences(op).count * tile_count(op)));
  }

  __device__ static AttentionTile of_block(const AttentionOp& op) { return numbered(op, blockIdx.x, /*wave=*/32); }
  // The numbers go through `wave` heads at a time, whose rows then stay in the cache, and their longest tiles first.
  __device__ static AttentionTile numbered(const AttentionOp& op, unsigned number, unsigned wave) {
    const unsigned heads = head_count(op);
    unsigned tiles = tile_count(op);
    int first_sequence = 0;
    auto end_sequence = static_cast<int>(sequences(op).count);
    if (is_ragged(op)) {
      while (end_sequence - first_sequence > 1) {
        const int middle = (first_sequence + end_sequence) / 2;
        (first_ragged_tile(op, middle) * heads <= number ? first_sequence : end_sequence) = middle;
      }
      tiles = first_ragged_tile(op, end_sequence) - first_ragged_tile(op, first_sequence);
      number -= first_ragged_tile(op, first_sequence) * heads;
    }
    const unsigned earlier = number / (wave * tiles) * wave;
    const unsigned width = min(wave, (end_sequence - first_sequence) * heads - earlier);
    const unsigned place = number - earlier * tiles;
    const unsigned index = earlier + place % width;
    return AttentionTile(op, first_sequence + index / heads, index % heads,
                         kOfKeys ? place / width : tiles - 1 - place / width);
  }

  __device__ bool empty() const { return first >= own().count; }

  __device__ Range partners(int position) const {
    if (kOfKeys)
      return {causal_ ? max(position, skipped) : 0, position < keys.count ? min(queries.count, position + window_) : 0};
    return keys_seen(position, 1);
  }
  // The keys that any of `count` queries from `position` sees.
  __device__ Range keys_seen(int position, int count) const {
    return {max(0, position - window_ + 1), causal_ ? min(keys.count, position + count) : keys.count};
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
  template <int, Side>
  friend class AttentionTile;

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

// The same for a kernel that `spread_by_shared` suits.
template <typename Tile, typename Kernel, typename... Arguments>
void launch_spread_tiles(Queue& queue, Kernel kernel, const AttentionOp& op, int threads, size_t shared_bytes,
                         const Arguments&... arguments) {
  launch_tiles<Tile>(queue, kernel, op, threads, spread_by_shared(queue.gpu, Tile::grid(op), shared_bytes),
                     arguments...);
}

}  // namespace partita::cuda
