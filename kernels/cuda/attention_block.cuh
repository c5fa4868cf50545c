// A block's share of a forward attention, for whole sequences and for the KV cache. One kernel serves both kinds of
// block, which is why a token gets the same bits from either.
#pragma once

#include <algorithm>

#include "kernels/cuda/attention_tile.cuh"
#include "kernels/cuda/head_bias.cuh"

namespace partita::cuda {

constexpr int kSegmentKeys = AttentionWork::kSegmentKeys;

// One of a block's rows. Those past its last repeat that one, and do not exist.
struct Query {
  int token;
  int position;
  int head;
  bool exists;
};

// The softmax of one query over a run of segments. Its sums are weighted by 2^((score - maximum) * unit).
struct SoftmaxState {
  // Takes in the segments that follow. Sums then go through the result.
  struct Merge {
    __device__ float operator()(float earlier, float later) const {
      return fmaf(later, later_weight, __fmul_rn(earlier, earlier_weight));
    }

    float earlier_weight;
    float later_weight;
  };

  __device__ Merge append(const SoftmaxState& later, float unit) {
    const float largest = fmaxf(maximum, later.maximum);
    const Merge merge{power_of_two(__fmul_rn(maximum - largest, unit)),
                      power_of_two(__fmul_rn(later.maximum - largest, unit))};
    *this = {largest, merge(total, later.total)};
    return merge;
  }

  // Within a segment, in base 2: before a tile whose largest score is `largest`. Returns the factor for the sums so
  // far.
  __device__ float raise_to(float largest) {
    largest = fmaxf(maximum, largest);
    const float decay = power_of_two(maximum - largest);
    *this = {largest, __fmul_rn(total, decay)};
    return decay;
  }
  // Counts one of the tile's scores, and returns its weight.
  __device__ float weigh(float score, float scale) {
    const float weight = power_of_two(fmaf(score, scale, -maximum));
    total += weight;
    return weight;
  }

  float maximum = kNoScore;
  float total = 0;
};

// Up to kRows positions of one sequence, for one head.
template <int kRows>
class SequenceBlock : public AttentionTile<kRows> {
 public:
  __device__ explicit SequenceBlock(const AttentionOp& op)
      : AttentionTile<kRows>(AttentionTile<kRows>::of_block(op)), op_(op) {}

  __device__ Query query(int row) const {
    const int position = min(this->first + row, this->queries.count - 1);
    return {this->queries.start + position, position, this->head, position == this->first + row};
  }
  __device__ int key_end() const { return this->keys.count; }
  __device__ int row_count() const { return this->queries.count - this->first; }
  __device__ float* partial_of(const Query& /*query*/) const { return nullptr; }

  // The block's rows of the queries or the output.
  template <typename T>
  __device__ HeadRows<T> own_rows(const Tensor& all) const {
    HeadRows<T> rows(all, this->queries, this->head, op_.heads.size);
    rows.data = rows[this->first];
    rows.count = row_count();
    return rows;
  }
  template <typename T>
  __device__ HeadRows<T> memory_rows(bool of_values) const {
    return {of_values ? op_.memory.values : op_.memory.keys, this->keys, this->head / op_.heads.group, op_.heads.size};
  }

 private:
  const AttentionOp& op_;
};

// The rows of an ItemBlock in the queries or the output.
template <typename T>
struct PackedRows {
  __device__ T* operator[](int row) const {
    const int token = small_quotient(skipped + row, heads);
    return data + static_cast<int64_t>(token) * stride + (skipped + row - token * heads) * size;
  }

  T* data;
  int stride;
  int heads;  // of each token
  int skipped;
  int count;
  int size;
};

// One head's keys or values in the cache, by position.
template <typename T>
struct CachedRows {
  __device__ int slot_of(int key) const { return slots[min(key, count - 1)]; }
  __device__ const T* at(int key, int slot) const {
    return key == fresh_key ? fresh : data + static_cast<int64_t>(slot) * stride;
  }
  __device__ const T* operator[](int key) const { return at(key, slot_of(key)); }

  T* data;
  const T* fresh;
  const int32_t* slots;
  int stride;
  int fresh_key;  // the one that is not stored yet, or -1
  int count;
  int size;
};

// An item's tokens, for some of the heads that share one head of keys. Its rows are each token's heads in turn.
class ItemBlock {
 public:
  // Neighbouring blocks read neighbouring memory: `place` counts the blocks of one item.
  __device__ ItemBlock(const CachedAttentionOp& op, int item, int place)
      : op_(op), item_(reinterpret_cast<const AttentionItem*>(op.work.items.data)[item]) {
    const int most_heads = AttentionWork::heads_in_block(op.heads, op.bias.table.rows > 0);
    const int for_group = small_quotient(op.heads.group + most_heads - 1, most_heads);
    key_head_ = small_quotient(place, for_group);
    const int earlier = (place - key_head_ * for_group) * most_heads;
    head = key_head_ * op.heads.group + earlier;
    heads_ = min(most_heads, op.heads.group - earlier);
  }

  __device__ void skip_rows(int count) { skipped_ += count; }
  __device__ int row_count() const { return item_.tokens * heads_ - skipped_; }
  __device__ Query query(int row) const {
    const int place = skipped_ + min(row, row_count() - 1);
    const int further = small_quotient(place, heads_);
    const int token = item_.first_token + further;
    return {token, item_.tokens == 1 ? item_.least_position : *row_of<int32_t>(op_.positions, token),
            head + place - further * heads_, row < row_count()};
  }

  __device__ int key_end() const { return item_.end_key; }
  __device__ Range partners(int position) const {
    return {max(item_.first_key, op_.heads.first_key(position)),
            op_.causal ? min(item_.end_key, position + 1) : item_.end_key};
  }
  __device__ Range partners_of_any() const {
    return {partners(item_.least_position).first, partners(item_.greatest_position).end};
  }
  __device__ Range partners_of_all() const {
    return {partners(item_.greatest_position).first, partners(item_.least_position).end};
  }

  // Where the query's result goes if it is only partial, and otherwise null.
  __device__ float* partial_of(const Query& query) const {
    if (item_.part == AttentionItem::kWhole) return nullptr;
    const int index = *row_of<int32_t>(op_.work.first_partials, query.token) + item_.part;
    return row_of<float>(op_.work.partials, index) + query.head * (op_.heads.size + 2);
  }

  __device__ int key_width() const { return static_cast<int>(op_.cache.cols / 2); }

  template <typename T>
  __device__ PackedRows<T> own_rows(const Tensor& all) const {
    return {row_of<T>(all, item_.first_token) + head * op_.heads.size,
            static_cast<int>(all.stride),
            heads_,
            skipped_,
            row_count(),
            op_.heads.size};
  }
  template <typename T>
  __device__ CachedRows<T> memory_rows(bool of_values) const {
    const int col = key_head_ * op_.heads.size + (of_values ? key_width() : 0);
    return {row_of<T>(op_.cache, 0) + col,
            row_of<T>(op_.fresh, item_.first_token) + col,
            row_of<int32_t>(op_.table, item_.table_row),
            static_cast<int>(op_.cache.stride),
            fresh_key(),
            item_.end_key,
            op_.heads.size};
  }

  // Once the previous kernel has ended. No block reads this slot in this step.
  template <typename T>
  __device__ void store_fresh_key() const {
    if (fresh_key() < 0 || head != key_head_ * op_.heads.group) return;
    const CachedRows<T> rows = memory_rows<T>(threadIdx.x % 2 == 1);
    T* const target = rows.data + static_cast<int64_t>(rows.slot_of(rows.fresh_key)) * rows.stride;
    const bool aligned = (reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(rows.fresh)) % 16 == 0;
    for (int col = threadIdx.x / 2 * 8; col < rows.size; col += blockDim.x / 2 * 8) {
      store_eight(target + col, load_eight(rows.fresh + col, rows.size - col, aligned), rows.size - col, aligned);
    }
  }

  int head;  // its first

 private:
  __device__ int fresh_key() const {
    const int own = item_.least_position;
    return op_.fresh.rows > 0 && own >= item_.first_key && own < item_.end_key ? own : -1;
  }

  const CachedAttentionOp& op_;
  AttentionItem item_;
  int key_head_;
  int heads_;
  int skipped_ = 0;
};

// Each calls `attend(block, bias)` for this thread block's share, in blocks of kRows queries.

template <typename T, int kRows, typename Attend>
__device__ inline void for_each_block(const AttentionOp& op, Attend attend) {
  await_predecessor();
  const SequenceBlock<kRows> block(op);
  if (!block.empty()) attend(block, HeadBias<T>(op.bias, block.head));
}

// The items and the table were written before the pass began, so they may be read early. `attend` must await the
// previous kernel, and store the fresh key.
template <typename T, int kRows, typename Attend>
__device__ inline void for_each_block(const CachedAttentionOp& op, Attend attend) {
  const int items = *row_of<int32_t>(op.work.item_count, 0);
  for (int item = blockIdx.y; item < items; item += gridDim.y) {
    ItemBlock block(op, item, blockIdx.x);
    const HeadBias<T> bias(op.bias, block.head);
    do {
      attend(block, bias);
      __syncthreads();
      block.skip_rows(kRows);
    } while (kRows < AttentionWork::kBlockQueries && block.row_count() > 0);
  }
  // A few blocks that wait are enough to keep the kernels in order, and the others make room.
  if (blockIdx.y == 0) await_predecessor();
}

template <int kRows, typename Kernel>
void launch_blocks(Queue& queue, Kernel kernel, const AttentionOp& op, int threads, size_t shared_bytes) {
  launch_tiles<AttentionTile<kRows>>(queue, kernel, op, threads, shared_bytes, op);
}

inline dim3 grid_of(const CachedAttentionOp& op) {
  constexpr int64_t kMostItems = 65535;  // CUDA's limit
  return dim3(AttentionWork::blocks_for_item(op.heads, op.bias.table.rows > 0),
              std::clamp<int64_t>(op.work.items.rows, 1, kMostItems));
}

template <int kRows, typename Kernel, typename... Others>
void launch_blocks(Queue& queue, Kernel kernel, const CachedAttentionOp& op, int threads, size_t shared_bytes,
                   const Others&... others) {
  reserve_shared(kernel, shared_bytes);
  launch(queue, kernel, grid_of(op), threads, shared_bytes, op, others...);
}

}  // namespace partita::cuda
